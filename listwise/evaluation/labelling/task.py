"""What there is to grade, from an experiment file or from plain requests."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from listwise.errors import UsageError
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.experiment import Experiment
from listwise.evaluation.options import Options
from listwise.evaluation.study import Study
from listwise.files.sources import DataSource
from listwise.settings import Settings


@dataclass(frozen=True)
class GradingTask:
    study: Study
    """Its variants' top results are pooled."""
    fields: tuple[str, ...]
    """What a grader may see."""
    grades: Path
    recordings: Path | None = None
    """Where a judge's calls are kept, unless its settings name a folder."""

    def __post_init__(self) -> None:
        if not self.study.dataset.has_text:
            raise UsageError("Grading needs the texts: name the corpus and the queries too.")


def open_task(
    source: DataSource, settings: Settings, top: int | None, runs_nothing: bool
) -> AbstractContextManager[GradingTask]:
    """With `runs_nothing`, no folder is made for the variants' calls."""
    options = {"order_sensitivity": False, "gate": None} | ({"cutoff": top} if top else {})
    if not (source.path and source.path.suffix == ".toml"):
        return _of_dataset(source, settings, options)
    if other := {name for name, given in source if given} - {"path"}:
        raise UsageError(f"An experiment names its own data, so set {min(other)} in its file.")
    return _of_experiment(source.path, settings, options, runs_nothing)


@contextmanager
def _of_experiment(
    path: Path, settings: Settings, options: dict[str, Any], runs_nothing: bool
) -> Iterator[GradingTask]:
    experiment = Experiment.from_file(path, every_query=True)
    experiment = replace(experiment, options=experiment.options.model_copy(update=options))
    defaults = experiment.defaults
    if "filters" in settings.model_fields_set and settings.filters != defaults.filters:
        raise UsageError("An experiment has its own filters, so set them in its [defaults].")
    with experiment.study(dry=runs_nothing) as study:
        is_named = "fields" in settings.model_fields_set
        fields = settings.fields if is_named else _seen_by_every_variant(study, defaults)
        yield GradingTask(study, fields, experiment.grades, experiment.recordings / "judge")


@contextmanager
def _of_dataset(
    source: DataSource, settings: Settings, options: dict[str, Any]
) -> Iterator[GradingTask]:
    """With no variants named, the cross-encoder stands beside the first stage."""
    if not (grades := source.grades):
        raise UsageError("Name the file that keeps the grades, as in --grades grades.jsonl.")
    given: Any = dict(source) | {"grades": grades if grades.exists() else None}
    dataset = Dataset.load(**given, every_query=True)
    shared: Any = {
        name: getattr(settings, name) for name in ("fields", "filters", "depth", "cross_encoder")
    }
    with Settings(**shared).build() as cross_encoder:
        study = Study(dataset, cross_encoder, Options(**options))
        yield GradingTask(study, settings.fields, grades)


def _seen_by_every_variant(study: Study, defaults: Settings) -> tuple[str, ...]:
    seen = [each.settings.fields for each in study.rerankers.values()] or [defaults.fields]
    shared = tuple(name for name in seen[0] if all(name in each for each in seen))
    if not shared or len({"text" in each for each in seen}) > 1:
        raise UsageError(
            "The variants see different fields. Name those that graders may see as `fields` in a "
            "--settings file."
        )
    return shared
