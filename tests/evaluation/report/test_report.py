"""The stored report. `python -m tests.evaluation.report.test_report` rewrites the schemas."""

import json
from html.parser import HTMLParser

import jsonschema
import pytest

from listwise import Reranker
from listwise.evaluation import Dataset, Options, Report, evaluate, render_html
from listwise.evaluation.experiment import ExperimentFile
from listwise.storage import SCHEMAS, read_toml
from tests.evaluation.samples import EXAMPLE, JUDGED, dataset, idle, line, lines
from tests.support.helpers import llm

TYPES = {"report": (Report, "serialization"), "experiment": (ExperimentFile, "validation")}
HOSTILE = '</pre></title><script>alert(1)</script><img src=x onerror="x()">{{ 7*7 }}'


def schema_of(name):
    kind, mode = TYPES[name]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | kind.model_json_schema(mode=mode)


@pytest.mark.parametrize("name", TYPES)
def test_the_schema_on_disk_is_current(name):
    assert json.loads((SCHEMAS / f"{name}.schema.json").read_text()) == schema_of(name)


def test_the_json_fits_its_schema_and_holds_no_text():
    text = evaluate(Dataset.load(JUDGED), idle(), Options(order_sensitivity=True)).as_json()
    jsonschema.validate(json.loads(text), schema_of("report"))
    jsonschema.validate(read_toml(EXAMPLE), schema_of("experiment"))
    assert Report.model_validate_json(text).as_json() == text
    assert "refunded" not in text


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_shows_the_exact_exchange_and_keeps_text_as_text(server, tmp_path):
    record = line(1, 3, id=HOSTILE, query=HOSTILE, judgments={"d0": 2}, tags={HOSTILE: HOSTILE})
    record["candidates"][1] |= {"id": HOSTILE, "text": f"value=1 {HOSTILE}"}
    server.script.append(HOSTILE)
    page = Page(render_html(evaluate(dataset([record]), Reranker(llm(server, record=tmp_path)))))
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href", "onerror"}
    assert {call.prompt for call in server.calls} <= set(page.texts)
    assert {HOSTILE, '{"ranking": [3, 2, 1]}'} <= set(page.texts)


@pytest.mark.parametrize("records", [lines(1, 1), [line(1, candidates=[])], lines(2, judgments={})])
@pytest.mark.parametrize("reranker", [None, idle()])
def test_the_page_copes_with_next_to_nothing(records, reranker):
    texts = Page(render_html(evaluate(dataset(records), reranker))).texts
    assert ("End to end" if records[0]["judgments"] else "No recommendation yet.") in texts


if __name__ == "__main__":
    for each in TYPES:
        (SCHEMAS / f"{each}.schema.json").write_text(json.dumps(schema_of(each), indent=2) + "\n")
