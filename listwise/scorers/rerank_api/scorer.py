"""The `RerankAPI` scorer."""

from typing import Any

from listwise.scorers.base import VisibleRequest
from listwise.scorers.remote import RemoteScorer
from listwise.scorers.rerank_api.profile import ServiceProfile
from listwise.scorers.rerank_api.session import RerankSession
from listwise.scorers.rerank_api.settings import RerankAPISettings
from listwise.transport.connection import Client
from listwise.types.declaring import taking
from listwise.types.result import Revisions
from listwise.types.values import digest


class RerankAPI(RemoteScorer):
    """A rerank service, which gives each passage a score.

    `model` is "SERVICE/NAME", or with a `base_url` the server's own name for it. The other
    arguments are the fields of `RerankAPISettings`.
    """

    max_window = None
    pointwise = True
    settings_type, profile_type = RerankAPISettings, ServiceProfile
    settings: RerankAPISettings

    @taking(RerankAPISettings)
    def __init__(self, model: str, **settings: Any) -> None:
        super().__init__(model, **settings)

    def connect(self) -> Client:
        from listwise.scorers.rerank_api.clients import client_for

        return client_for(self.settings)

    def open(self, request: VisibleRequest) -> RerankSession:
        return RerankSession(self, request, self.settings)

    def load(self) -> None:
        super().load()
        self.open(VisibleRequest("", ())).tokenizer()

    def revisions(self) -> Revisions:
        settings = self.settings
        shaping = settings.model_dump(include={"context_tokens", "tokenizer", "max_passage_tokens"})
        shaping["keep"] = settings.keep or self.defaults().keep
        shaping["options"] = digest(settings.options) if settings.options else None
        return Revisions(model=settings.model, settings=shaping)
