"""The files that a report is written to. They are checked before any model is paid for."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import typer

from listwise.errors import UsageError
from listwise.evaluation import Report, save_html
from listwise.evaluation.study import Study
from listwise.evaluation.trec import check_ids
from listwise.files.text import STANDARD_INPUT


@dataclass(frozen=True)
class Outputs:
    json: Path | None
    html: Path | None
    runs: Path | None
    overwrite: bool

    @property
    def prints_json(self) -> bool:
        return str(self.json) == STANDARD_INPUT

    def check(self, study: Study, inputs: Iterable[Path]) -> None:
        paths = [self.html, None if self.prints_json else self.json]
        if self.runs:
            paths += [self.runs / f"{name}.run" for name in study.names]
            check_ids(each for case in study.cases for each in (case.id, *case.first_stage))
        check_writable([*filter(None, paths)], [*study.dataset.files, *inputs], self.overwrite)

    def write(self, report: Report) -> None:
        if self.prints_json:
            typer.echo(report.as_json(), nl=False)
        elif self.json:
            report.save(self.json)
        if self.html:
            save_html(report, self.html)
        if self.runs:
            for variant in report.variants:
                variant.save_run(self.runs / f"{variant.name}.run")


def check_writable(paths: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("Two outputs have one path; give each its own.")
    for path in paths:
        folder = next(each for each in path.absolute().parents if each.exists())
        # Files are replaced by renaming, which a device or a pipe must not be.
        special = path.exists() and not path.is_file()
        if special or not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"Cannot write a file at {path}.")
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise UsageError(f"{path} is one of the inputs; write somewhere else.")
        if path.exists() and path.stat().st_size and not overwrite:
            raise UsageError(f"{path} exists. Name another file, or pass --overwrite.")
