"""The files that a report is written to. They are checked before any model is paid for."""

from dataclasses import dataclass
from pathlib import Path

import typer

from listwise.cli.clobbering import check_writable
from listwise.evaluation import Report, save_html
from listwise.evaluation.data.trec import check_ids
from listwise.evaluation.study import Study
from listwise.storage import STANDARD_INPUT, files_read


@dataclass(frozen=True)
class Outputs:
    json: Path | None
    html: Path | None
    runs: Path | None
    overwrite: bool

    @property
    def prints_json(self) -> bool:
        return str(self.json) == STANDARD_INPUT

    def check(self, study: Study) -> None:
        paths = [self.html, None if self.prints_json else self.json]
        if self.runs:
            paths += [self.runs / f"{name}.run" for name in study.names]
            check_ids(each for case in study.cases for each in (case.id, *case.first_stage))
        check_writable([*filter(None, paths)], files_read(), self.overwrite)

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
