import json

from listwise import Request, Reranker
from listwise.evaluation import Case, Dataset
from listwise.testing import ScriptedScorer
from tests.support.helpers import ROOT

JUDGED = ROOT / "examples" / "judged.jsonl"
EXAMPLE = ROOT / "examples" / "experiment" / "experiment.toml"


def line(number, count=6, **extra):
    """A judged request whose only positive comes last. The stand-in server puts it first."""
    return {
        "id": f"q{number}",
        "query": f"query {number}",
        "candidates": [{"id": f"d{n}", "text": f"value={n}"} for n in range(count)],
        "judgments": {f"d{count - 1}": 1, "d0": 0},
    } | extra


def lines(queries=8, count=6, **extra):
    return [line(number, count, **extra) for number in range(queries)]


def dataset(records):
    def case(record):
        request = {k: v for k, v in record.items() if k not in ("judgments", "tags")}
        return Case(Request(**request), record["judgments"], record.get("tags", {}))

    return Dataset([case(each) for each in records])


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def by_value(query, passage):
    return int(passage.fields["text"].split()[0].removeprefix("value=")) / 1000


def perfect(**settings):
    return Reranker(ScriptedScorer(by_value), **settings)


def idle(**settings):
    """Answers with the order that it is shown."""
    return Reranker(ScriptedScorer(), **settings)


def collection(folder):
    """Three judged queries in BEIR's layout. The run lacks q3, and has an unjudged q4."""
    documents = [{"_id": f"d{n}", "title": "", "text": f"value={n}"} for n in range(4)]
    write_lines(folder / "corpus.jsonl", documents)
    queries = [{"_id": f"q{n}", "text": "query", "metadata": {"odd": n % 2}} for n in range(1, 5)]
    write_lines(folder / "queries.jsonl", queries)
    (folder / "qrels").mkdir()
    (folder / "qrels" / "test.tsv").write_text(
        "query-id\tcorpus-id\tscore\nq1\td2\t1\nq2\td0\t2\nq3\td1\t1\n"
    )
    rows = [f"q{q} Q0 d{n} {n + 1} {9 - n} bm25\n" for q in (1, 2, 4) for n in range(3)]
    (folder / "first.run").write_text("".join(rows))
    return folder


def experiment_file(folder, server, variants, *, top="", defaults="", queries=8):
    write_lines(folder / "judged.jsonl", lines(queries))
    path = folder / "trial.toml"
    path.write_text(
        f'format = 1\n{top}\n[data]\npath = "judged.jsonl"\n'
        f'[defaults]\nmodel = "stand-in"\nbase_url = "{server.url}"\n'
        f"retries = {{ backoff = 0.002 }}\n{defaults}\n{variants}\n"
    )
    return path
