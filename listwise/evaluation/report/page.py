"""The HTML report: one file, with no script and nothing to fetch."""

from pathlib import Path

from listwise.evaluation.findings import Report
from listwise.evaluation.report import charts
from listwise.evaluation.report.tables import grounds, remarks, tables
from listwise.storage import FilePath, write_atomically
from listwise.text.safety import without_controls

_TEMPLATES = Path(__file__).parent / "templates"


def render_html(report: Report) -> str:
    """Unlike the JSON, the page quotes the queries, passages and replies of its regressions."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["charts"] = charts
    page = environment.get_template("report.html").render(
        report=report, tables=tables(report), remarks=remarks(report), grounds=grounds(report)
    )
    return without_controls(page)


def save_html(report: Report, path: FilePath) -> None:
    write_atomically(Path(path), render_html(report))
