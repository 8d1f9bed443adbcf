"""A reranker described as data: the settings file that commands, experiments and servers share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, create_model, model_validator

from listwise.errors import UsageError, checking
from listwise.pipeline.settings import RequestSettings, Shortlist, one_or_several
from listwise.reranker import Reranker
from listwise.schedules import SCHEDULES, schedule_named
from listwise.scorers.base import Scorer
from listwise.scorers.local import CrossEncoder
from listwise.scorers.local.settings import CrossEncoderSettings
from listwise.scorers.registry import REMOTE_SCORERS
from listwise.scorers.remote import RemoteScorer
from listwise.storage import FilePath, read_toml
from listwise.transport.target import SECRET_SETTINGS
from listwise.types.declaring import flag
from listwise.types.values import Count, Value


def _optional(field: Any) -> Any:
    kind = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    extra = field.json_schema_extra
    return kind | None, Field(None, description=field.description, json_schema_extra=extra)


# Every remote scorer's arguments, less the secrets, which do not belong in a file.
_remote_keys = {
    name: _optional(field)
    for scorer in REMOTE_SCORERS.values()
    for name, field in scorer.settings_type.model_fields.items()
    if name not in SECRET_SETTINGS
}
_remote_keys["kind"] = str | None, flag(None, f"The model's kind: {', '.join(REMOTE_SCORERS)}.")
if TYPE_CHECKING:
    from listwise.scorers.remote import RemoteSettings as RemoteKeys
else:
    RemoteKeys = create_model("RemoteKeys", __base__=Value, **_remote_keys)
REMOTE_KEYS = frozenset(_remote_keys)


class ScorerKeys(RemoteKeys):
    """One scorer. Without `model`, it is the cross-encoder."""

    cross_encoder: CrossEncoderSettings = CrossEncoderSettings()

    @model_validator(mode="before")
    @classmethod
    def _without_secrets(cls, table: Any) -> Any:
        for name in SECRET_SETTINGS:
            if isinstance(table, Mapping) and name in table:
                raise ValueError(f"keep the secret in a variable, and name that in {name}_env")
        return table

    def remote_scorer(self, **inherited: Any) -> RemoteScorer | None:
        given = {k: v for k, v in self if k in REMOTE_KEYS and v is not None}
        if not self.model:
            if given:
                raise UsageError(f"{min(given)} is a setting of an LLM, so name a model as well.")
            return None
        if (kind := given.pop("kind", "llm")) not in REMOTE_SCORERS:
            raise UsageError(f"Unknown kind {kind!r}; use one of {', '.join(REMOTE_SCORERS)}.")
        return REMOTE_SCORERS[kind](**given | ({} if self.record or self.replay else inherited))


def _backup_named(given: object) -> object:
    if not isinstance(given, str):
        return given
    return {} if given.replace("_", "-") == "cross-encoder" else {"model": given}


_Backup = Annotated[ScorerKeys, BeforeValidator(_backup_named, ScorerKeys | str)]


class Settings(ScorerKeys, RequestSettings):
    """Keys are named as the arguments are. Without `model`, the cross-encoder is the scorer."""

    format: Literal[1] = 1
    backup: Annotated[tuple[_Backup, ...], BeforeValidator(one_or_several)] = flag(
        (), "A model to try if the first fails, or cross-encoder. Repeatable."
    )
    schedule: str = flag("sliding", "sliding (the default), dealt or consensus.")
    window: Count | None = flag(None, "Passages in one call. By default 20.")
    step: Count | None = flag(None, "How far a sliding window moves. By default half a window.")
    shortlist: Count | None = flag(None, "Let the cross-encoder pick this many for the LLM.")
    shortlist_fuse: bool = False

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read a TOML file. The paths in it are relative to its own folder."""
        return cls.from_table(read_toml(path), where=str(path), folder=Path(path).parent)

    @classmethod
    def from_table(
        cls,
        table: Mapping[str, Any],
        *,
        where: str = "Settings",
        folder: FilePath = ".",
        check_import: Callable[[str], object] | None = None,
    ) -> Self:
        """`check_import` sees each dotted name before it is imported, and may raise."""
        context = {"folder": folder, "check_import": check_import}
        with checking(where):
            return cls.model_validate(table, context=context)

    @classmethod
    def of(cls, reranker: Reranker) -> Self:
        """Describe a reranker, so that it can be stored. Parts that are only code are refused."""
        given, shortlist = reranker.settings, reranker.settings.shortlist
        if type(given.schedule) not in SCHEDULES.values():
            raise UsageError("A schedule of your own cannot be stored as settings.")
        if any(not type(each).__module__.startswith("listwise.") for each in given.policies):
            raise UsageError("A policy of your own cannot be stored as settings.")
        if shortlist and (type(shortlist.scorer) is not CrossEncoder or given.scorer.pointwise):
            raise UsageError("Only a cross-encoder's shortlist for an LLM can be stored.")
        table = {name: getattr(given, name) for name in RequestSettings.model_fields} | {
            **vars(given.schedule),
            "schedule": type(given.schedule).__name__.lower(),
            "shortlist": shortlist.size if shortlist else None,
            "shortlist_fuse": bool(shortlist and shortlist.fuse),
        }
        table["backup"] = list(map(_describe, given.backup))
        for scorer in given.usual_scorers:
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

    @property
    def calls_out(self) -> bool:
        """Whether there is a remote scorer, and so anything to record."""
        return bool(self.model or any(each.model for each in self.backup))

    def build(self) -> Reranker:
        if self.shortlist_fuse and not self.shortlist:
            raise UsageError("shortlist_fuse needs a shortlist.")
        local = CrossEncoder(**dict(self.cross_encoder))
        only_for_backups = (
            {"record": None, "replay": None} if self.calls_out and not self.model else {}
        )
        return Reranker(
            self.model_copy(update=only_for_backups).remote_scorer() or local,
            backup=[
                self._backup(each, number, local) for number, each in enumerate(self.backup, 1)
            ],
            schedule=schedule_named(self.schedule, self.window, self.step),
            shortlist=self.shortlist and Shortlist(self.shortlist, local, self.shortlist_fuse),
            **{name: getattr(self, name) for name in RequestSettings.model_fields},
        )

    def _backup(self, keys: ScorerKeys, number: int, local: CrossEncoder) -> Scorer:
        """It records beside the first scorer, in a folder of its own, as it may share its name."""
        modes = {"record": self.record, "replay": self.replay}
        folders = {mode: Path(each, f"backup-{number}") for mode, each in modes.items() if each}
        if "cross_encoder" in keys.model_fields_set and keys.cross_encoder != self.cross_encoder:
            local = CrossEncoder(**dict(keys.cross_encoder))
        return keys.remote_scorer(**folders) or local


def _describe(scorer: Scorer) -> dict[str, Any]:
    if type(scorer) is CrossEncoder:
        return {"cross_encoder": scorer.settings}
    if not isinstance(scorer, RemoteScorer) or type(scorer) not in REMOTE_SCORERS.values():
        raise UsageError(f"A {type(scorer).__name__} is code, and cannot be stored as settings.")
    scorer.settings.refuse_secrets("Storing")
    table = scorer.settings.model_dump()
    if scorer.recording:
        table["replay" if scorer.replaying else "record"] = str(scorer.recording.folder)
    return table
