"""OpenAI, and any server that speaks its protocol."""

import os

from listwise.scorers.llm.probing import ModelProber
from listwise.scorers.llm.profile import ModelProfile, from_table
from listwise.scorers.llm.responses import read_completion
from listwise.transport.attempts import Reply
from listwise.transport.http import HttpClient, json_or_none
from listwise.transport.target import Target


class OpenAIClient(HttpClient):
    profile: ModelProfile

    def __init__(self, target: Target) -> None:
        usual = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        base = target.url or usual.rstrip("/")
        headers = ({} if target.is_users_server else account_headers()) | target.extra_headers()
        super().__init__(f"{base}/chat/completions", target.key("OPENAI_API_KEY"), headers)
        assumed = from_table(target.service, target.served_name)
        self.profile = assumed.model_copy(update={"confirmed": not target.is_users_server})
        self.prober = ModelProber(self, base, target.served_name, assumed)

    def read(self, content: bytes) -> Reply:
        return read_completion(json_or_none(content))


def account_headers() -> dict[str, str]:
    """Those that OpenAI's SDK takes from the environment."""
    custom = (line.partition(":") for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n"))
    return {
        "OpenAI-Organization": os.getenv("OPENAI_ORG_ID") or os.getenv("OPENAI_ORGANIZATION", ""),
        "OpenAI-Project": os.getenv("OPENAI_PROJECT_ID", ""),
    } | {name.strip(): value.strip() for name, colon, value in custom if colon}
