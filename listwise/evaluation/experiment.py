"""The experiment file: a dataset, named variants and how to compare them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from listwise.errors import UsageError, checking
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.findings import Report
from listwise.evaluation.options import Options
from listwise.evaluation.running.passes import OnProgress, blaming
from listwise.evaluation.study import Study
from listwise.files.sources import DataSource
from listwise.reranker import Reranker
from listwise.scorers.keys import SCORER_KEYS, kind_in
from listwise.settings import Settings
from listwise.storage import FilePath, read_toml
from listwise.types.budget import Spend
from listwise.types.values import digest

_OF_ONE_KIND = {*SCORER_KEYS, "shortlist", "shortlist_scorer", "shortlist_fuse", "backup"}


class ExperimentFile(Options):
    """Paths are relative to the file's own folder."""

    format: Literal[1] = 1
    data: DataSource
    recordings: Path | None = Field(None, description="By default NAME-calls, beside NAME.toml.")
    defaults: dict[str, Any] = Field({}, description="Settings that every variant starts from.")
    variants: dict[str, dict[str, Any]] = Field(
        min_length=1, description="Settings by name, or the one key `run` with a run's path."
    )


@dataclass(frozen=True)
class Experiment:
    """Every remote call is recorded, so running it again resumes, and asks only what is missing."""

    path: Path
    dataset: Dataset
    variants: dict[str, Settings | Path]
    options: Options
    defaults: Settings
    recordings: Path
    grades: Path
    """Where `listwise label` keeps them."""
    as_written: dict[str, dict[str, Any]]

    @classmethod
    def from_file(cls, path: FilePath, *, every_query: bool = False) -> Self:
        path = Path(path)
        with checking(str(path)):
            file = ExperimentFile.model_validate(read_toml(path))
        folder = path.parent
        shared = Settings.from_table(file.defaults, where=f"{path}: defaults", folder=folder)
        tables = {name: _merged(table, file.defaults) for name, table in file.variants.items()}
        variants = {
            name: _variant(table, f"{path}: variants.{name}", folder)
            for name, table in tables.items()
        }
        data: dict[str, Any] = {k: folder / v if isinstance(v, Path) else v for k, v in file.data}
        grades = data["grades"] or folder / f"{path.stem}-grades.jsonl"
        data["grades"] = grades if grades.exists() else None
        dataset = Dataset.load(**data, every_query=every_query)
        if file.data.grades and not data["grades"]:
            dataset = replace(dataset, notes=(*dataset.notes, f"{grades} does not exist yet."))
        return cls(
            path=path,
            dataset=dataset,
            variants=variants,
            options=Options(
                **file.model_dump(include=set(Options.model_fields), exclude_unset=True)
            ),
            defaults=shared,
            recordings=folder / (file.recordings or f"{path.stem}-calls"),
            grades=grades,
            as_written=tables,
        )

    def run(self, *, replay: bool = False, progress: OnProgress | None = None) -> Report:
        """With `replay`, no endpoint is reached, and a call that is not recorded raises."""
        with self.study(replay=replay) as study:
            return study.run(progress)

    def estimate(self, *, replay: bool = False) -> dict[str, Spend]:
        """The most that each pass would spend, were nothing recorded yet. It makes no call."""
        with self.study(replay=replay, dry=True) as study:
            return study.estimate()

    @contextmanager
    def study(self, *, replay: bool = False, dry: bool = False) -> Iterator[Study]:
        with ExitStack() as opened:
            built: dict[str, Reranker | Path] = {}
            for name, each in self.variants.items():
                with blaming(f"{self.path}: variants.{name}"):
                    built[name] = (
                        each
                        if isinstance(each, Path)
                        else opened.enter_context(self._recorded(each, replay, dry).build())
                    )
            with blaming(str(self.path)):
                filters = self.defaults.filters
                study = Study(self.dataset, built, self.options, filters, self.as_written)
            yield study

    def _recorded(self, settings: Settings, replay: bool, dry: bool) -> Settings:
        if not settings.calls_out or settings.replay:
            return settings
        folder = Path(settings.record or self.recordings / _folder_name(settings))
        if replay:
            return settings.model_copy(update={"record": None, "replay": str(folder)})
        unused = dry and not folder.exists()  # a dry run leaves nothing behind
        return settings.model_copy(update={"record": None if unused else str(folder)})


def _variant(table: dict[str, Any], where: str, folder: Path) -> Settings | Path:
    if "run" not in table:
        return Settings.from_table(table, where=where, folder=folder)
    if len(table) > 1 or not isinstance(table["run"], str):
        raise UsageError(f"{where}: run takes a file's path, and no other setting beside it.")
    return folder / table["run"]


def _merged(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    if "run" in table:
        return table
    if _is_other_kind(table, defaults):
        defaults = {key: value for key, value in defaults.items() if key not in _OF_ONE_KIND}
    # TOML has no null, so false stands for "not set".
    unset = {key for key in Settings.model_fields if table.get(key) is False}
    return {key: value for key, value in (defaults | table).items() if key not in unset}


def _is_other_kind(table: dict[str, Any], defaults: dict[str, Any]) -> bool:
    """Defaults that name no model are an LLM's, as when only the variants' models differ."""
    usual = kind_in({"model": "-"} | defaults)
    named = {key: table[key] for key in ("kind", "model") if key in table}
    stated = {"kind": defaults["kind"]} if "kind" in defaults else {}
    return table.get("model") is False or bool(named and kind_in(stated | named) != usual)


def _folder_name(settings: Settings) -> str:
    """Variants share answers only where they would have got the same ones.

    A fixture's key holds neither the endpoint nor the time allowed. In one folder, a second
    server would never be asked, and a tight deadline would be met with a loose one's answers.
    """
    names = {"provider", "deadline", "attempt_timeout", "retries", "backup", "shortlist_scorer"}
    if settings.budget.reduce_depth:  # the depth that time allowed is recorded too
        names |= {"budget", "schedule", "window", "step", "max_concurrency"}
    limits = settings.model_dump(mode="json", include=names, exclude_defaults=True)
    key = [(settings.base_url or "").rstrip("/"), limits]
    model = re.sub(r"[^\w.-]+", "-", settings.model or "backups").strip(".-")[:60]
    return f"{model}-{digest(key)[:8]}"
