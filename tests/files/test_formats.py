"""The forms in which collections are published, and in which other tools write them."""

import json
import math
from pathlib import Path

import pytest

from listwise import UsageError
from listwise.files import read_corpus, read_qrels, read_queries, read_requests, read_run

QRELS = {"1": {"7": 2, "8": 0}}
RUN = {"1": {"7": 2.5, "8": 1.5}}
RANX = Path(__file__).with_name("ranx")  # ranx 0.3.21 saved QRELS and RUN there


@pytest.fixture
def saved(tmp_path):
    def save(text, name="file.tsv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


def texts(topics):
    return {query_id: topic.query.text for query_id, topic in topics.items()}


@pytest.mark.parametrize(
    "text",
    [
        "text\tqid\nwhy so\t1\nid\t2",
        "Query\tQuery ID\nwhy so\t1\nid\t2",
        "Frage\tquery_id\nwhy so\t1\nid\t2",
        "query\tNr\nwhy so\t1\nid\t2",
        "qid\tFrage\n1\twhy so\n2\tid",
        "query\ttext\n1\twhy so\n2\tid",
        "\tquery\tid\n0\twhy so\t1\n1\tid\t2",
        "qid\tquery\tnote\n1\twhy so\t\n2\tid\tshort",
        "qid\tquery\tnote\n1\twhy so\n2\tid\tshort",
        '"text"\t"id"\n"why so"\t"1"\n"id"\t"2"',
        "2\tid\n1\twhy so",
        "keywords\tid\nwhy so\t1\nid\t2",
        "search_term\tsearch_id\nwhy so\t1\nid\t2",
        "id\tquery_id\tquery\n0\t1\twhy so\n1\t2\tid",
    ],
)
def test_queries_follow_their_header(saved, text):
    assert texts(read_queries(saved(text))) == {"1": "why so", "2": "id"}


def test_further_columns_are_fields_or_tags(saved):
    topic = read_queries(saved("kind\tquery\tqid\tlanguage\ndate\twhen\t1\ten"))["1"]
    assert (topic.tags, topic.query.language) == ({"kind": "date"}, "en")
    document = read_corpus(saved('id\ttext\tTitle\turl\tTenant\n7\t"a\tb"\tT\tu\tours'))["7"]
    assert (document.text, document.title, document.tenant) == ("a\tb", "T", "ours")
    assert document.metadata == {"url": "u"}


@pytest.mark.parametrize(
    "text",
    [
        "1\ta\tb\n2\tc\n3\td",
        '1\t"a\tb"\n2\tc\n3\td',
        "id\ttext\n1\ta\tb\n2\tc\n3\td",
        "text\tid\na\tb\t1\nc\t2\nd\t3",
    ],
)
def test_a_tab_inside_a_text(saved, text):
    assert texts(read_queries(saved(text))) == {"1": "a\tb", "2": "c", "3": "d"}


@pytest.mark.parametrize("text", ["7\t\n8\tb", "text\tpid\n\t7\nb\t8"])
def test_a_document_may_be_empty(saved, text):
    assert {k: each.text for k, each in read_corpus(saved(text)).items()} == {"7": "", "8": "b"}


@pytest.mark.parametrize(
    "record",
    [
        *({"docid": "7", key: "a"} for key in ("body", "content", "segment")),
        {"pid": "7", "passage": "a", "docid": "its document"},
        {"id": "7", "text": "a", "body": "<p>a</p>"},
        {"id": "7", "text": "a", "title": math.nan, "metadata": math.nan, "year": math.nan},
    ],
)
def test_a_corpus_in_json(saved, record):
    assert read_corpus(saved(json.dumps(record), "c.jsonl"))["7"].text == "a"


def test_nan_is_an_empty_cell(saved):
    tags = {"kind": math.nan, "year": 2026}
    query = {"qid": 1, "text": "a", "language": math.nan, "metadata": tags}
    assert read_queries(saved(json.dumps(query), "q.jsonl"))["1"].tags == {"year": "2026"}
    line = {"query": "a", "candidates": ["b"], "tags": tags, "judgments": math.nan}
    [(_, request)] = read_requests(saved(json.dumps(line | {"top_n": math.nan})))
    assert (request.tags, request.judgments, request.top_n) == ({"year": 2026}, None, None)
    assert read_run(saved("1 Q0 8 NaN 1.5 x\n1 Q0 7 NaN 2.5 x")) == RUN


def test_trec_topics(saved):
    text = """<top>
<head> Tipster Topic Description
<num> Number: 051
<title> Topic: Tides &
  the moon

<desc> Description:
Not the query.
</top>

<top> <num>302</num> <title>is 1 < 2</title> </top>
"""
    assert texts(read_queries(saved(text))) == {"51": "Tides & the moon", "302": "is 1 < 2"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.tsv", "corpus-id\tquery-id\tscore\n7\t1\t2\n8\t1\t0"),
        ("q.tsv", "query_id\tdoc_id\trelevance\titeration\n1\t7\t2\t0\n1\t8\t0\t0"),
        ("q.tsv", "Grade\tNote\tDoc ID\tQuery\tqid\n2\tso so\t7\twhy\t1\n0\t\t8\twhy\t1"),
        ("q.txt", "rel docno topic\n2 7 1\n0 8 1"),
        ("q.json", json.dumps(QRELS)),
        ("q.jsonl", "\n".join(f'{{"qid": 1, "docid": {d}, "rel": {g}}}' for d, g in ["72", "80"])),
    ],
)
def test_qrels(saved, name, text):
    assert read_qrels(saved(text, name)) == QRELS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.tsv", "qid\tpid\tscore\n1\t8\t1.5\n1\t7\t2.5"),
        ("r.txt", "qid Q0 docid score rank tag\n1 Q0 8 1.5 2 x\n1 Q0 7 2.5 1 x"),
        ("r.json", json.dumps({"1": {"8": 1.5, "7": 2.5}})),
    ],
)
def test_runs(saved, name, text):
    assert repr(read_run(saved(text, name))) == repr(RUN)


@pytest.mark.parametrize("suffix", ["json", "txt"])
def test_files_that_ranx_wrote(suffix):
    assert read_qrels(RANX / f"qrels.{suffix}") == QRELS
    assert read_run(RANX / f"bm25.{suffix}") == RUN


@pytest.mark.parametrize("header", ["", "qid\tpid\trank\n"])
def test_ms_marcos_run_is_ordered_by_rank(saved, header):
    run = read_run(saved(f"{header}1\t8\t2\n1\t7\t1\n1\t9\t10"))
    assert list(run["1"].items()) == [("7", 1), ("8", 1 / 2), ("9", 1 / 3)]


@pytest.mark.parametrize(
    ("reader", "name", "text", "message"),
    [
        (read_run, "r", "1\t7\t2.5\n1\t8\t1.5", "does not look like ranks"),
        (read_run, "r", "1\t7\t100\n1\t8\t99", "does not look like ranks"),
        (read_run, "r", "1\t7\t1\n1\t8\t1", "does not look like ranks"),
        (read_run, "r", json.dumps(RUN), "name in .json"),
        (read_run, "r.json", '{"1": {"7": NaN}}', "query '1': the score 'nan'"),
        (read_run, "r.json", '{"1": ["7"]}', 'expected {"QUERY"'),
        (read_qrels, "q", "qid\tdocid\ta\tb\n1\t7\t1\t2", "names no grade column"),
        (read_qrels, "q", "docid\tqid\trel\n7\t1", ":2: 2 columns, and the header has 3"),
        (read_qrels, "q", "qid\tdocid\trel\trel\n1\t7\t1\t2", "names 'rel' twice"),
        (read_queries, "q", "My queries\n1\ta", ":1: 1 columns"),
        (read_queries, "q", "<top>\n<num> 1\n</top>", ":1: this topic has no <title>"),
        (read_queries, "q", "My queries\t\nquery\tqid\na\t1", ":2: this is the header"),
        (read_corpus, "c", 'id\ttext\ttitle\n7\t"a\nb"\tT', ":2: a cell holds a line break"),
        (read_queries, "q", 'text\tid\n"a b\nc"\t1', ":2: a cell holds a line break"),
        (read_corpus, "c", "7\ta\n\tb", ":2: 1 columns"),
        (read_corpus, "c", "7\tT\ta\n8\tU\tb\n9\tc", ":1: 3 columns"),
        (read_corpus, "c", "id\ttext\ttenant\n7\ta\t", ":2: tenant"),
    ],
)
def test_what_is_ambiguous_is_refused(saved, reader, name, text, message):
    with pytest.raises(UsageError) as raised:
        reader(saved(text, name))
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "query_id\tproduct_id\tannotator\tlabel\n1\t7\tann\t2",
        "id\tquery_id\tproduct_id\tlabel\n0\t1\t7\t2",
    ],
)
def test_a_heading_that_ends_in_id_names_the_document(saved, text):
    assert read_qrels(saved(text)) == {"1": {"7": 2}}


def test_a_corpus_that_also_has_the_query_is_read_for_its_passage(saved):
    assert read_corpus(saved("query\tdocid\tpassage\nwhy\t7\tbecause"))["7"].text == "because"
