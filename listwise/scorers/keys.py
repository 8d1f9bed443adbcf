"""One scorer as keys in a settings file. They are its constructor's arguments, and its `kind`."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationInfo,
    create_model,
    model_validator,
)

from listwise.errors import UsageError, checking
from listwise.scorers.base import Scorer
from listwise.scorers.local.settings import CrossEncoderSettings
from listwise.scorers.registry import SCORERS
from listwise.scorers.remote import RemoteScorer
from listwise.scorers.rerank_api.services import is_rerank_model
from listwise.transport.target import SECRET_SETTINGS
from listwise.types.declaring import Importable, beside_file_if_there, flag
from listwise.types.values import Value

DEFAULT_KIND = "cross_encoder"
_BY_OWNER = {"cross-encoder": DEFAULT_KIND, "colbert-ir": "late_interaction"}
_CLASS_NAME = re.compile(r"[\w.]+[:.]\w+")


def _shared_key(name: str) -> Any:
    """Optional. Each scorer checks its own, so this takes what the most lenient of them does."""
    declared = (each.settings_type.model_fields.get(name) for each in SCORERS.values())
    field = max(filter(None, declared), key=lambda each: len(_choices(each.annotation)))
    kind: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    extra = field.json_schema_extra
    return kind | None, Field(None, description=field.description, json_schema_extra=extra)


def _choices(kind: Any) -> list[str]:
    return [kind] if isinstance(kind, str) else [c for e in get_args(kind) for c in _choices(e)]


_keys = {
    name: _shared_key(name)
    for scorer in SCORERS.values()
    for name in scorer.settings_type.model_fields
    if name not in (*SECRET_SETTINGS, "kind")
}
_keys["kind"] = str | None, flag(None, f"{', '.join(SCORERS)}, or your own module:Class.")
_keys["arguments"] = dict[str, JsonValue] | None, Field(None, description="For your own class.")
SCORER_KEYS = frozenset(_keys)

if TYPE_CHECKING:
    from listwise.scorers.remote import RemoteSettings

    class _Keys(RemoteSettings):
        kind: str | None = None
        arguments: dict[str, Any] | None = None
        vectors: str | None = None

else:
    _Keys = create_model("Keys", __base__=Value, **_keys)


def kind_in(table: Mapping[str, Any]) -> str:
    """The kind that these keys name, or imply by their model."""
    kind, model = table.get("kind"), table.get("model")
    if kind and isinstance(kind, str):
        return plain if (plain := kind.replace("-", "_")) in SCORERS else kind
    if not (model and isinstance(model, str)):
        return DEFAULT_KIND
    if any(table.get(name) is not None for name in ("prompt", "price", "thinking_tokens")):
        return "llm"
    owner = "" if table.get("base_url") else model.partition("/")[0]
    if is_rerank_model(str(table.get("provider") or owner), model):
        return "rerank_api"
    return _BY_OWNER.get(owner, "llm")


class ScorerKeys(_Keys):
    """One scorer. With a `model` and no `kind` it is an LLM, and with neither the cross-encoder."""

    cross_encoder: CrossEncoderSettings = CrossEncoderSettings()

    @model_validator(mode="before")
    @classmethod
    def _prepare(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, Mapping):
            return table
        if secrets := [name for name in SECRET_SETTINGS if name in table]:
            raise ValueError(f"keep the secret in a variable, and name that in {secrets[0]}_env")
        if (kind := kind_in(table)) not in SCORERS:
            _own_class(kind, info.context)
        elif not issubclass(SCORERS[kind], RemoteScorer) and isinstance(table.get("model"), str):
            return {**table, "model": beside_file_if_there(table["model"], info)}
        return table

    @property
    def is_remote(self) -> bool:
        kind = kind_in(dict(self))
        return issubclass(SCORERS.get(kind) or _own_class(kind), RemoteScorer)

    def scorer(self, **recording: Any) -> Scorer:
        """A remote one records or replays in `recording`, unless it has a folder of its own."""
        given = {k: v for k, v in self if k in SCORER_KEYS and k != "kind" and v is not None}
        if self.is_remote and not (self.record or self.replay):
            given |= recording
        elif not self.is_remote and (self.record or self.replay):
            raise UsageError(
                "Only an LLM or a rerank service can record or replay, so name a model."
            )
        if (kind := kind_in(dict(self))) not in SCORERS:
            return _own_scorer(kind, given)
        if strays := given.keys() - SCORERS[kind].settings_type.model_fields.keys():
            if self.model or self.kind:
                raise UsageError(f"{min(strays)} is not a setting of the kind {kind}.")
            raise UsageError(
                f"{min(strays)} is a setting of another scorer, so name a model or a kind."
            )
        if kind == DEFAULT_KIND:
            given = dict(self.cross_encoder) | given
        elif self.is_remote and not self.model:
            raise UsageError(f"The kind {kind} needs a model.")
        scorer: Scorer = SCORERS[kind](**given)
        return scorer


def _by_name(given: object) -> object:
    if not isinstance(given, str):
        return given
    if (kind := kind_in({"kind": given})) == DEFAULT_KIND:
        return {}
    is_kind = kind in SCORERS or _CLASS_NAME.fullmatch(given)  # a model here has a provider
    return {"kind" if is_kind else "model": given}


NamedScorer = Annotated[ScorerKeys, BeforeValidator(_by_name, ScorerKeys | str)]
"""Its keys, or only its model's name or its kind."""


def keys_of(scorer: Scorer) -> dict[str, Any]:
    kinds = {each: kind for kind, each in SCORERS.items()}
    if type(scorer) not in kinds:
        raise UsageError(f"A {type(scorer).__name__} is code, and cannot be stored as settings.")
    settings = vars(scorer)["settings"]
    if kinds[type(scorer)] == DEFAULT_KIND:
        return {"cross_encoder": settings}
    table: dict[str, Any] = settings.model_dump() | {"kind": kinds[type(scorer)]}
    if isinstance(scorer, RemoteScorer):
        scorer.settings.refuse_secrets("Storing")
        if own := scorer.own_recording:
            table["replay" if own.replaying else "record"] = str(own.folder)
    return table


def _own_class(name: str, context: Any = None) -> type[Scorer]:
    """Its module may stand beside the settings file."""
    if not _CLASS_NAME.fullmatch(name):
        raise UsageError(f"Unknown kind {name!r}; use {', '.join(SCORERS)}, or module:Class.")
    sys.path.append(folder := str(Path(context["folder"] if context else ".").resolve()))
    try:
        with checking(f"The kind {name!r}"):
            found = TypeAdapter(Importable[type]).validate_python(name, context=context)
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
    module = name.replace(":", ".").rpartition(".")[0]
    beside, loaded = (
        Path(folder, f"{module}.py"),
        getattr(sys.modules.get(module), "__file__", None),
    )
    if context and loaded and beside.is_file() and not beside.samefile(loaded):
        raise UsageError(f"Another module is already called {module!r}; rename {beside}.")
    if not issubclass(found, Scorer):
        raise UsageError(f"The kind {name!r} is not a subclass of Scorer.")
    return found


def _own_scorer(kind: str, given: dict[str, Any]) -> Scorer:
    """A subclass of one of ours also gets keys such as `model`."""
    arguments = given.pop("arguments", {})
    try:
        return _own_class(kind)(**given | arguments)
    except TypeError as error:
        raise UsageError(f"Cannot make a {kind}: {error}. Give it `arguments`.") from error
