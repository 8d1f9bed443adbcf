"""A reranker described as data: the settings file that commands, experiments and servers share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, ValidationInfo, field_validator

from listwise.errors import UsageError, checking
from listwise.pipeline.run import OnFailure
from listwise.pipeline.settings import Shortlist
from listwise.policies import (
    MMR,
    Authority,
    EvidenceBudget,
    FacetCoverage,
    Filters,
    Freshness,
    SourceCap,
    Threshold,
)
from listwise.reranker import Reranker
from listwise.schedules import SCHEDULES, schedule_named
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM, Retries
from listwise.scorers.llm.prompts import built_in_prompts
from listwise.scorers.local import CrossEncoder
from listwise.storage import FilePath, read_toml
from listwise.text.fields import DEFAULT_FIELDS
from listwise.text.narrowing import Keep
from listwise.types.budget import Budget
from listwise.types.values import Count, Seconds, Value

BuiltInPolicy = Annotated[
    MMR | SourceCap | FacetCoverage | Freshness | Authority | Threshold, Field(discriminator="kind")
]


class _LLMOptions(Value):
    """The arguments of `LLM`, less `api_key`: a key does not belong in a file."""

    model: str | None = None
    base_url: str | None = None
    provider: str | None = None
    api_key_env: str | None = None
    prompt: str | None = None
    context_tokens: Count | None = None
    tokenizer: str | None = None
    max_passage_tokens: Count | None = None
    keep: Keep | None = None
    thinking_tokens: int | None = None
    max_concurrency: Count | None = None
    attempt_timeout: Seconds | None = None
    retries: Retries | None = None
    price: tuple[float, float] | None = None
    options: dict[str, JsonValue] | None = None
    record: str | None = None
    replay: str | None = None

    @field_validator("prompt", "record", "replay")
    @classmethod
    def _path(cls, path: str | None, info: ValidationInfo) -> str | None:
        return path if path is None or path in built_in_prompts() else str(_folder(info) / path)

    @field_validator("tokenizer")
    @classmethod
    def _name_or_path(cls, name: str | None, info: ValidationInfo) -> str | None:
        return name and _if_beside(name, info)


class CrossEncoderOptions(Value):
    """The arguments of `CrossEncoder`."""

    model: str | None = None
    revision: str | None = None
    precision: str | None = None
    device: str | None = None
    max_tokens: Count | None = None
    keep: str | None = None
    threads: Count | None = None

    @field_validator("model")
    @classmethod
    def _name_or_path(cls, name: str | None, info: ValidationInfo) -> str | None:
        return name and _if_beside(name, info)


class Settings(_LLMOptions):
    """Keys are named as the arguments are. Without `model`, the cross-encoder is the scorer."""

    format: Literal[1] = 1
    cross_encoder: CrossEncoderOptions = CrossEncoderOptions()
    schedule: str = "sliding"
    window: Count | None = None
    step: Count | None = None
    depth: Count | None = None
    shortlist: Count | None = None
    shortlist_fuse: bool = False
    deadline: Seconds = 60.0
    on_failure: OnFailure = "first_stage"
    top_n: Count | None = None
    fields: tuple[str, ...] = DEFAULT_FIELDS
    budget: Budget = Budget()
    filters: Filters = Filters()
    policies: tuple[BuiltInPolicy, ...] = ()
    evidence: EvidenceBudget | None = None

    @field_validator("policies", mode="before")
    @classmethod
    def _read_calibrations(cls, policies: Any, info: ValidationInfo) -> Any:
        def read(policy: Any) -> Any:
            stored = isinstance(policy, dict) and policy.keys() == {"kind", "file"}
            if stored and policy["kind"] == "threshold":
                return Threshold.load(_folder(info) / str(policy["file"]))
            return policy

        return list(map(read, policies)) if isinstance(policies, list | tuple) else policies

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read a TOML file. The paths in it are relative to its own folder."""
        return cls.from_table(read_toml(path), where=str(path), folder=Path(path).parent)

    @classmethod
    def from_table(
        cls, table: Mapping[str, Any], *, where: str = "Settings", folder: FilePath = "."
    ) -> Self:
        if "api_key" in table:
            raise UsageError(f"{where}: keep the key in a variable, and name that in api_key_env.")
        with checking(where):
            return cls.model_validate(table, context={"folder": Path(folder)})

    @classmethod
    def of(cls, reranker: Reranker) -> Self:
        """Describe a reranker, so that it can be stored. Parts that are only code are refused."""
        pipeline, shortlist = reranker.pipeline, reranker.pipeline.shortlist
        if type(pipeline.schedule) not in SCHEDULES.values():
            raise UsageError("A schedule of your own cannot be stored as settings.")
        table = vars(pipeline.schedule) | {
            "schedule": type(pipeline.schedule).__name__.lower(),
            "shortlist": shortlist.size if shortlist else None,
            "shortlist_fuse": bool(shortlist and shortlist.fuse),
            "fields": pipeline.view.names,
            **{name: getattr(pipeline, name) for name in _AS_THEY_ARE},
        }
        if shortlist and (type(shortlist.scorer), type(pipeline.scorer)) != (CrossEncoder, LLM):
            raise UsageError(
                "Only a cross-encoder's shortlist for an LLM can be stored as settings."
            )
        for scorer in pipeline.scorers:
            table |= _describe(scorer)
        # By way of JSON, which fails now, and not on loading, for a function with no import path.
        return cls.from_table(cls.from_table(table).as_table())

    def as_table(self) -> dict[str, Any]:
        """Plain data that `from_table` reads back. It never holds a key."""
        return self.model_dump(mode="json", exclude_none=True)

    def overridden(self, **changes: Any) -> Self:
        """A copy with the changes that are not None, as when flags follow a file."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if changes.keys() & {"record", "replay"}:  # either flag displaces both of the file's
            changes = {"record": None, "replay": None} | changes
        return self.from_table(dict(self) | changes)

    def build(self, llm_class: type[LLM] = LLM) -> Reranker:
        llm = {name: value for name, value in self if name in _LLMOptions.model_fields}
        llm = {name: value for name, value in llm.items() if value is not None}
        if llm and not self.model:
            raise UsageError(f"{min(llm)} is a setting of an LLM, so name a model as well.")
        if self.shortlist_fuse and not self.shortlist:
            raise UsageError("shortlist_fuse needs a shortlist.")
        local = CrossEncoder(**self.cross_encoder.model_dump(exclude_none=True))
        shortlist = (
            Shortlist(self.shortlist, local, self.shortlist_fuse) if self.shortlist else None
        )
        return Reranker(
            llm_class(**llm) if self.model else local,
            schedule=schedule_named(self.schedule, self.window, self.step),
            shortlist=shortlist,
            fields=self.fields,
            **{name: getattr(self, name) for name in _AS_THEY_ARE},
        )


_AS_THEY_ARE = (
    "depth",
    "deadline",
    "on_failure",
    "top_n",
    "budget",
    "filters",
    "policies",
    "evidence",
)


def _describe(scorer: Scorer) -> dict[str, Any]:
    if type(scorer) is CrossEncoder:
        unnamed = {"model": None} if scorer.chooses_model else {}
        return {"cross_encoder": dict(scorer.settings) | unnamed}
    if type(scorer) is not LLM:
        raise UsageError(f"A {type(scorer).__name__} is code, and cannot be stored as settings.")
    target, price, recording = scorer.target, scorer.settings.price, scorer.recording
    if target.api_key:
        raise UsageError("Storing this LLM would copy its key; name a variable with api_key_env.")
    return dict(scorer.settings) | {
        "base_url": target.base_url,
        "provider": target.provider,
        "api_key_env": target.api_key_env,
        "prompt": scorer.prompt_reference,
        "price": (price.input, price.output) if price else None,
        "replay" if scorer.replaying else "record": str(recording.folder) if recording else None,
    }


def _folder(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."))


def _if_beside(name: str, info: ValidationInfo) -> str:
    """A hub name stays as it is; a path is taken from the settings file's folder."""
    return str(path) if (path := _folder(info) / name).exists() else name
