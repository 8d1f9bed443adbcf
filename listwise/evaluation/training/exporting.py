"""The way of an export: split the queries, ask the teacher, pick the negatives, write."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from listwise.errors import UsageError
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.running.passes import OnProgress, most_spent, run_passes
from listwise.evaluation.training import folder as names
from listwise.evaluation.training import rows
from listwise.evaluation.training.manifest import Manifest, PartCounts
from listwise.evaluation.training.mining import Example, Miner
from listwise.evaluation.training.options import ExportOptions
from listwise.evaluation.training.splitting import held_out_ids
from listwise.evaluation.training.teacher import Opinion, failure_of, teachers_pass
from listwise.reranker import Reranker
from listwise.storage import FilePath
from listwise.types.budget import Spend


class Export:
    """Making one checks everything that can be checked before the teacher is paid for."""

    def __init__(
        self, dataset: Dataset, teacher: Reranker, options: ExportOptions | None = None
    ) -> None:
        chosen = (options or ExportOptions()).model_dump(exclude_unset=True)
        self._dataset = dataset
        self._options = ExportOptions(**{"relevance_level": dataset.relevance_level} | chosen)
        if not dataset.has_text:
            raise UsageError("Training data needs the texts: name the corpus and the queries too.")
        if not (dataset.has_grades or self._options.distill):
            raise UsageError(
                f"{dataset.name} has no grades, and so no positives. Grade it with `listwise "
                "label` and pass --grades, or pass --distill to learn from the teacher alone."
            )
        self._fields = teacher.settings.fields
        self._miner = miner = Miner(dataset, teacher.settings, self._options)
        if not miner.requests:
            raise UsageError(
                f"No query of {dataset.name} has a positive with text that its asker may see. "
                f"A positive needs a grade of {self._options.relevance_level} or more."
            )
        self._held_out = held_out_ids(miner.cases, miner.repeats, miner.subjects, self._options)
        self._pass = teachers_pass(teacher, list(miner.requests.values()))

    def estimate(self) -> Spend:
        """The most that the teacher would spend. It makes no call."""
        return most_spent(self._pass)

    def write(
        self, folder: FilePath, *, overwrite: bool = False, progress: OnProgress | None = None
    ) -> Manifest:
        _check_free(Path(folder), overwrite)
        [outcomes] = run_passes([self._pass], progress=progress).values()
        failures = Counter(filter(None, map(failure_of, outcomes)))
        opinions = {
            query_id: Opinion.of(outcome)
            for query_id, outcome in zip(self._miner.requests, outcomes, strict=True)
            if not failure_of(outcome)
        }
        mined = self._miner.mine(opinions)
        train = [each for each in mined.examples if each.query_id not in self._held_out]
        test = [each for each in mined.examples if each.query_id in self._held_out]
        manifest = Manifest(
            dataset=self._dataset.name,
            options=self._options,
            fields=self._fields,
            teachers=Counter(each.teacher for each in mined.examples),
            teacher_failures=failures,
            train=self._counts(train),
            test=self._counts(test),
            queries_left_out=+(mined.queries_left_out + Counter(teacher_failed=failures.total())),
            passages_left_out=+mined.passages_left_out,
            held_out_ids=[case.id for case in self._miner.cases if case.id in self._held_out],
        )
        if not train:
            raise UsageError(_why_empty(manifest))
        _check_free(Path(folder), overwrite)  # another run may have written there meanwhile
        names.write_folder(Path(folder), self._files(train, test), manifest)
        return manifest

    def _files(self, train: list[Example], test: list[Example]) -> dict[str, Iterable[rows.Row]]:
        provenance, parts = self._dataset.provenance, {"train": train, "test": test}
        held_out = [case for case in self._miner.cases if case.id in self._held_out]
        grades = [row for case in held_out for row in rows.added_grades(case, provenance)]
        files: dict[str, Iterable[rows.Row]] = {
            names.TRAIN: self._rows(train),
            names.TEST: self._rows(test),
            names.DETAILS: (rows.details(e, part) for part, own in parts.items() for e in own),
            names.HELD_OUT: (rows.request_line(c, self._fields, provenance) for c in held_out),
        }
        return files | ({names.HELD_OUT_GRADES: grades} if grades else {})

    def _rows(self, examples: Sequence[Example]) -> Iterator[rows.Row]:
        for each in examples:
            yield from rows.FORMATS[self._options.format](each, self._options.distill)

    def _counts(self, examples: Sequence[Example]) -> PartCounts:
        positives = [each for example in examples for each in example.positives]
        negatives = [each for example in examples for each in example.negatives]
        return PartCounts(
            queries=len(examples),
            rows=sum(1 for _ in self._rows(examples)),
            positives=len(positives),
            negatives=len(negatives),
            unjudged_negatives=sum(each.grade is None for each in negatives),
            teachers_positives=sum(each.grade is None for each in positives),
            model_labelled=Counter(
                filter(None, (e.graded_by_model for e in positives + negatives))
            ),
        )


def _check_free(folder: Path, overwrite: bool) -> None:
    for path in (folder / name for name in names.FILES):
        if path.exists() and path.stat().st_size and not overwrite:
            raise UsageError(f"{path} exists. Name another folder, or pass --overwrite.")


def _why_empty(manifest: Manifest) -> str:
    def listed(counts: Mapping[str, int]) -> str:
        return ", ".join(f"{reason} {count:,}" for reason, count in counts.items()) or "none"

    remedy = (
        f"The teacher failed: {listed(manifest.teacher_failures)}."
        if manifest.teacher_failures
        else "Try a greater --depth, a smaller --margin or a better teacher."
    )
    return (
        "No training query has both a positive and a safe negative, so nothing was written. "
        f"Queries left out: {listed(manifest.queries_left_out)}. "
        f"Passages left out: {listed(manifest.passages_left_out)}. {remedy}"
    )
