"""The `LLM` scorer."""

from typing import Any

from listwise.errors import UsageError
from listwise.runtime.threads import PerProcess
from listwise.scorers.base import VisibleRequest
from listwise.scorers.llm.profile import ModelProfile
from listwise.scorers.llm.prompts import ReplyFormat, load_prompt
from listwise.scorers.llm.session import LLMSession, revisions_of
from listwise.scorers.llm.settings import LLMSettings
from listwise.scorers.llm.truncation import CountHistory
from listwise.scorers.remote import RemoteScorer
from listwise.transport.connection import Client
from listwise.types.declaring import taking
from listwise.types.result import Revisions


class LLM(RemoteScorer):
    """A chat model that ranks a window of passages at a time.

    `model` is "PROVIDER/NAME", or with a `base_url` the server's own name for it. The other
    arguments are the fields of `LLMSettings`.
    """

    max_window = 1000
    reads_instruction = True
    replies: tuple[ReplyFormat, ...] = ("ranking", "scores", "brackets")
    settings_type, profile_type = LLMSettings, ModelProfile
    settings: LLMSettings

    @taking(LLMSettings)
    def __init__(self, model: str, **settings: Any) -> None:
        super().__init__(model, **settings)
        self.prompt = load_prompt(self.settings.prompt)
        if self.prompt.reply not in self.replies:
            raise UsageError(
                f"The prompt {self.prompt} asks for the reply {self.prompt.reply!r}, and here it "
                f"must be {' or '.join(map(repr, self.replies))}."
            )
        self.gives_scores = self.prompt.reply in ("scores", "grade")
        self._counts: PerProcess[CountHistory] = PerProcess()

    def connect(self) -> Client:
        if self.settings.service in (None, "openai"):
            from listwise.scorers.llm.openai_client import OpenAIClient

            return OpenAIClient(self.settings)
        from listwise.scorers.llm.litellm_client import LiteLLMClient

        return LiteLLMClient(self.settings)

    def open(self, request: VisibleRequest) -> LLMSession:
        counts = self._counts.get(CountHistory)
        return LLMSession(self, request, self.settings, self.prompt, counts)

    def load(self) -> None:
        super().load()
        self.open(VisibleRequest("", ())).tokenizer()

    def revisions(self) -> Revisions:
        return revisions_of(self.settings, self.prompt, self.defaults())
