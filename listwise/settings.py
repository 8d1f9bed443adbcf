"""A reranker described as data: the settings file that commands, experiments and servers share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator

from listwise.errors import UsageError, checking
from listwise.pipeline.settings import RequestSettings, Shortlist, one_or_several
from listwise.reranker import Reranker
from listwise.schedules import SCHEDULES, schedule_named
from listwise.scorers.base import Scorer
from listwise.scorers.keys import NamedScorer, ScorerKeys, keys_of, kind_in
from listwise.scorers.local import CrossEncoder
from listwise.storage import FilePath, read_toml
from listwise.types.declaring import flag
from listwise.types.values import Count


class Settings(ScorerKeys, RequestSettings):
    """Keys are named as the arguments are. Without `model`, the cross-encoder is the scorer."""

    format: Literal[1] = 1
    backup: Annotated[tuple[NamedScorer, ...], BeforeValidator(one_or_several)] = flag(
        (), "A model, or a kind such as cross-encoder, to try if the first fails. Repeatable."
    )
    schedule: str = flag("sliding", "sliding (the default), dealt or consensus.")
    window: Count | None = flag(None, "Passages in one call. By default 20.")
    step: Count | None = flag(None, "How far a sliding window moves. By default half a window.")
    shortlist: Count | None = flag(None, "Let a cheaper scorer pick this many for the model.")
    shortlist_scorer: NamedScorer | None = flag(
        None, "What picks the shortlist. By default the cross-encoder."
    )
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
        table = {name: getattr(given, name) for name in RequestSettings.model_fields} | {
            **vars(given.schedule),
            "schedule": type(given.schedule).__name__.lower(),
            "shortlist": shortlist.size if shortlist else None,
            "shortlist_fuse": bool(shortlist and shortlist.fuse),
        }
        table |= keys_of(given.scorer) | {"backup": list(map(keys_of, given.backup))}
        if shortlist:
            keys = keys_of(shortlist.scorer)
            is_usual = "cross_encoder" in keys and "cross_encoder" not in table
            table |= keys if is_usual else {"shortlist_scorer": keys}
        # By way of JSON, which fails now, and not on loading, for a function with no import path.
        return cls.from_table(cls.from_table(table).as_table())

    def as_table(self) -> dict[str, Any]:
        """Plain data that `from_table` reads back. It never holds a key."""
        table = self.model_dump(mode="json", exclude_none=True)
        dumped: Any = [table.get("shortlist_scorer"), *table["backup"]]
        for keys, nested in zip([self.shortlist_scorer, *self.backup], dumped, strict=True):
            if keys and "cross_encoder" not in keys.model_fields_set:
                del nested["cross_encoder"]  # or it would no longer follow the file's own
        return table

    def overridden(self, **changes: Any) -> Self:
        """A copy with the changes that are not None, as when flags follow a file."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if changes.keys() & {"record", "replay"}:  # either flag displaces both of the file's
            changes = {"record": None, "replay": None} | changes
        stated = {name: getattr(self, name) for name in self.model_fields_set}
        return self.from_table(stated | changes)

    @property
    def calls_out(self) -> bool:
        """Whether there is a remote scorer, and so anything to record."""
        scorers = filter(None, [self, self.shortlist_scorer, *self.backup])
        return any(each.is_remote for each in scorers)

    def build(self) -> Reranker:
        if (self.shortlist_fuse or self.shortlist_scorer) and not self.shortlist:
            raise UsageError("shortlist_fuse and shortlist_scorer need the size of a shortlist.")
        local = CrossEncoder(**dict(self.cross_encoder))
        only_for_others = (
            {"record": None, "replay": None} if self.calls_out and not self.is_remote else {}
        )
        if not _is_late(self) and any(map(_is_late, [self.shortlist_scorer, *self.backup])):
            only_for_others["vectors"] = None
        main = self.model_copy(update=only_for_others).scorer()
        if type(main) is CrossEncoder and main.settings == local.settings:
            local = main
        picker = self._other(self.shortlist_scorer, "shortlist", local)
        return Reranker(
            main,
            backup=[self._other(e, f"backup-{n}", local) for n, e in enumerate(self.backup, 1)],
            schedule=schedule_named(self.schedule, self.window, self.step),
            shortlist=self.shortlist and Shortlist(self.shortlist, picker, self.shortlist_fuse),
            **{name: getattr(self, name) for name in RequestSettings.model_fields},
        )

    def _other(self, keys: ScorerKeys | None, role: str, local: CrossEncoder) -> Scorer:
        """It records beside the first scorer, in a folder of its own, as it may share its name."""
        if keys is None:
            return local
        if "cross_encoder" not in keys.model_fields_set:
            keys = keys.model_copy(update={"cross_encoder": self.cross_encoder})
        if _is_late(keys) and not keys.vectors:
            keys = keys.model_copy(update={"vectors": self.vectors})
        modes = {"record": self.record, "replay": self.replay}
        scorer = keys.scorer(**{mode: Path(each, role) for mode, each in modes.items() if each})
        is_same = type(scorer) is CrossEncoder and scorer.settings == local.settings
        return local if is_same else scorer  # so that its model is loaded once


def _is_late(keys: ScorerKeys | None) -> bool:
    return bool(keys and kind_in(dict(keys)) == "late_interaction")
