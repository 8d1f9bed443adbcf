"""Carries calls to a rerank service: directly, or through litellm where we lack its protocol."""

import json
import os
from typing import Any

from listwise.errors import UsageError
from listwise.scorers.probing import recognise
from listwise.scorers.rerank_api.profile import ROUTES, ServiceProfile, assumed_profile
from listwise.scorers.rerank_api.services import SERVICES, usual_name
from listwise.text.safety import for_terminal
from listwise.transport.attempts import CallFailed, Reply, token_count
from listwise.transport.connection import Client, Prober
from listwise.transport.http import HttpClient, json_or_none
from listwise.transport.rejections import failure_inside
from listwise.transport.target import Target


def client_for(target: Target) -> Client:
    is_ours = target.service is None or usual_name(target.service) in SERVICES
    return _DirectClient(target) if is_ours else _LiteLLMClient(target)


class _DirectClient(HttpClient, Prober):
    profile: ServiceProfile

    def __init__(self, target: Target) -> None:
        self._model, self._told = target.served_name, usual_name(target.service)
        assumed = assumed_profile(self._told, self._model)
        service = assumed.service
        if not (base := target.url or service.address):
            raise UsageError(
                f"Say where {target.model!r} runs: give a base_url, or name a hosted service, as "
                "in 'cohere/rerank-v3.5'."
            )
        variables = sorted(service.key_variables, key=lambda name: not os.environ.get(name))
        super().__init__(base, target.key(next(iter(variables), None)), target.extra_headers())
        self.profile, self.prober = (
            assumed.model_copy(update={"confirmed": bool(service.address)}),
            self,
        )

    async def probe(self) -> ServiceProfile:
        found = await recognise(self, self.url, self._model, ROUTES)
        if self._told not in (None, found.get("server")):
            found = {}
        assumed = assumed_profile(self._told or found.get("server"), self._model)
        self.profile = assumed.model_copy(update=found)
        return self.profile

    async def send(self, body: dict[str, Any]) -> Reply:
        url = self.profile.service.route.format(base=self.url, root=self.url.removesuffix("/v1"))
        return read_ranking(json_or_none(await self.fetch(url, body)))


class _LiteLLMClient(Client):
    def __init__(self, target: Target) -> None:
        from listwise.transport.litellm_bridge import LiteLLMBridge

        self._bridge, self._headers = LiteLLMBridge(target), target.extra_headers()
        self.key = self._bridge.key
        self.profile = assumed_profile(target.service, target.served_name)

    async def send(self, body: dict[str, Any]) -> Reply:
        arguments = body | ({"headers": dict(self._headers)} if self._headers else {})
        return read_ranking(await self._bridge.call(self._bridge.litellm.arerank, **arguments))

    async def close(self) -> None:
        await self._bridge.pool.close()


def read_ranking(body: Any) -> Reply:
    """Any service's 200, as a reply whose text has its indexes and scores, and no documents."""
    if failure := failure_inside(body):
        raise failure
    try:
        return _read({"results": body} if isinstance(body, list) else body)
    except (LookupError, TypeError, AttributeError):
        raise CallFailed("server_error", "the response is not a ranking", retryable=True) from None


def _read(body: Any) -> Reply:
    if body.get("status") in ("fallback", "partial"):  # our own server says so with a 200
        raise CallFailed(
            "server_error", f"it fell back: {for_terminal(str(body.get('reason')), 20)}"
        )
    rows = body["results"] if "results" in body else body["data"]
    scored = [[each["index"], each.get("relevance_score", each.get("score"))] for each in rows]
    usage, billed = body.get("usage") or {}, (body.get("meta") or {}).get("billed_units") or {}
    tokens = (usage.get("total_tokens"), billed.get("total_tokens"), billed.get("input_tokens"))
    kept = {
        "results": scored,
        "is_order": body.get("score_kind") == "rank",
        "searches": billed.get("search_units") or usage.get("search_units"),
        "cost": usage.get("cost"),
    }
    return Reply(
        text=json.dumps(kept),
        model=for_terminal(body["model"]) if isinstance(body.get("model"), str) else None,
        input_tokens=next(filter(None, map(token_count, tokens)), None),
    )
