"""The files that a report is written to. They are checked before any model is paid for."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from listwise.cli.clobbering import check_writable
from listwise.storage import STANDARD_INPUT, files_read

if TYPE_CHECKING:
    from listwise.evaluation import Report
    from listwise.evaluation.study import Study


def _output(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="Output")


Overwrite = Annotated[bool, _output("--overwrite", "Replace output files that exist.")]


@dataclass(frozen=True)
class Outputs:
    json: Annotated[Path | None, _output("--json", "Write every figure; - prints it.")] = None
    html: Annotated[Path | None, _output("--html", "Write a page. It quotes passages.")] = None
    runs: Annotated[Path | None, _output("--runs", "Write each variant's TREC run here.")] = None
    overwrite: Overwrite = False
    dry_run: Annotated[bool, _output("--dry-run", "Only count calls, tokens and cost.")] = False

    @property
    def prints_json(self) -> bool:
        return str(self.json) == STANDARD_INPUT

    def check(self, study: "Study") -> None:
        paths = [self.html, None if self.prints_json else self.json]
        if self.runs:
            paths += [self.runs / f"{name}.run" for name in study.names]
            study.check_ids_suit_runs()
        check_writable([*filter(None, paths)], files_read(), self.overwrite)

    def write(self, report: "Report") -> None:
        from listwise.evaluation import save_html

        if self.prints_json:
            typer.echo(report.as_json(), nl=False)
        elif self.json:
            report.save(self.json)
        if self.html:
            save_html(report, self.html)
        if self.runs:
            for variant in report.variants:
                variant.save_run(self.runs / f"{variant.name}.run")
