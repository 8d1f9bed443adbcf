"""Every other provider, through litellm."""

from contextlib import suppress
from typing import Any

from listwise.runtime.loops import SHARED_LOOP
from listwise.scorers.llm.openai_client import account_headers
from listwise.scorers.llm.probing import ModelProber
from listwise.scorers.llm.profile import from_table
from listwise.scorers.llm.providers import provider_named
from listwise.scorers.llm.responses import read_completion
from listwise.scorers.llm.settings import LLMSettings
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.http import HttpClient
from listwise.transport.litellm_bridge import LiteLLMBridge
from listwise.transport.target import NO_KEY

_NOT_BY_OPENAIS_SDK = ("anthropic", "gemini", "vertex_ai", "bedrock")


class LiteLLMClient(HttpClient):
    def __init__(self, settings: LLMSettings) -> None:
        self._bridge = bridge = LiteLLMBridge(settings)
        provider, headers = provider_named(settings.service), settings.extra_headers()
        known_to_litellm = bridge.litellm.get_llm_provider(bridge.model)[3]
        base = (settings.url or provider.usual_address() or known_to_litellm or "").rstrip("/")
        super().__init__(base, bridge.key, headers, bridge.pool)
        self.profile = assumed = from_table(settings.service, settings.served_name)
        # Ollama loads the model anew for a context in the call, so the server's would mislead.
        is_unknown = assumed.context_source == "assumed" and "num_ctx" not in settings.options
        if provider.publishes_models and base and is_unknown:
            self.profile = assumed.model_copy(update={"confirmed": False})
            self.prober = ModelProber(
                self, base, settings.served_name, assumed, not provider.is_local
            )
        masks = {} if settings.service in _NOT_BY_OPENAIS_SDK else self._masks(headers)
        self._extra_headers = masks | headers
        SHARED_LOOP.run_blocking(self._rehearse())

    def _masks(self, headers: dict[str, str]) -> dict[str, str]:
        """Many providers are reached with OpenAI's SDK, which adds headers from the environment."""
        names = [e for e, value in account_headers().items() if value and e.lower() not in headers]
        own = {"authorization": f"Bearer {self.key or NO_KEY}"}
        return {name: own.get(name.lower(), "") for name in names}

    async def _rehearse(self) -> None:
        """A canned call, which makes litellm do the imports that it leaves for its first one."""
        with suppress(CallFailed):
            await self.send({"messages": [{"role": "user", "content": "-"}], "mock_response": "-"})

    async def send(self, body: dict[str, Any]) -> Reply:
        bridge = self._bridge
        headers = {"extra_headers": dict(self._extra_headers)} if self._extra_headers else {}
        return read_completion(await bridge.call(bridge.litellm.acompletion, **body | headers))
