import gzip
import json

import pytest

from listwise import Settings, UsageError
from listwise.files import read_corpus, read_qrels, read_queries, read_requests, read_run


def requests(path):
    return [request for _, request in read_requests(path)]


REQUEST = {"id": "1", "query": "größe", "candidates": [{"id": "7", "text": "a\x85b", "score": 2.5}]}
CLEAN = {
    "requests.jsonl": (
        requests,
        json.dumps(REQUEST, ensure_ascii=False) + "\n" + json.dumps(REQUEST),
    ),
    "corpus.jsonl": (
        read_corpus,
        '{"_id": "1", "title": "t", "text": "a\u2028b"}\n{"_id": "2", "text": ""}',
    ),
    "queries.tsv": (read_queries, "1\tgröße of a box\n2\tsecond"),
    "qrels.txt": (read_qrels, "1 0 7 2\n1 0 8 0"),
    "bm25.run": (read_run, "1 Q0 7 1 2.5 x\n1 Q0 8 2 1.5 x"),
    "settings.toml": (Settings.from_file, 'model = "openai/x"\ndepth = 30'),
}
SAVED = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return next(each for key, (each, _) in CLEAN.items() if key.split(".")[0] in name)(path)


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, form):
    text = CLEAN[name][1] + "\n"
    saved = read(tmp_path, name + ".gz" * (form == "gzip"), SAVED[form](text))
    assert saved
    assert saved == read(tmp_path, name, text)


RANK_LLM = {
    "query": {"text": "größe", "qid": 1},
    "candidates": [{"docid": 7, "score": 2.5, "doc": {"segment": "a\x85b"}}],
}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([REQUEST]),
        json.dumps([REQUEST], indent=2),
        json.dumps(REQUEST, indent=2),
        json.dumps(REQUEST).replace('"1"', "1").replace('"7"', "7"),
        json.dumps(RANK_LLM),
        json.dumps([RANK_LLM | {"invocations_history": []}], indent=1),
    ],
)
def test_other_forms_of_a_request(tmp_path, text):
    [request] = read(tmp_path, "requests.json", text)
    [candidate] = request.candidates
    assert (request.query_id, request.query.text) == ("1", "größe")
    assert (candidate.id, candidate.text, candidate.score) == ("7", "a\x85b", 2.5)


@pytest.mark.parametrize(
    ("name", "text", "like"),
    [
        ("qrels.tsv", "query-id\tcorpus-id\tscore\n1\t7\t2\n1\t8\t0", "qrels.txt"),
        ("qrels.txt", "1\tQ0\t7\t2.0\n1  Q0   8 0", "qrels.txt"),
        ("bm25.run", "1\tQ0\t8\t2\t 1.5\tx and junk\n1 Q0 7 1 2.5 x", "bm25.run"),
        ("queries.tsv", '# mine\n"1"\t"größe of a box"\n"2"\t"second"', "queries.tsv"),
        ("queries.txt", "qid text\n1 größe of a box\n2   second", "queries.tsv"),
        (
            "queries.jsonl",
            '{"_id": 1, "text": "größe of a box"}\n{"_id": 2, "text": "second"}',
            "queries.tsv",
        ),
    ],
)
def test_other_forms_of_a_collection(tmp_path, name, text, like):
    assert repr(read(tmp_path, name, text)) == repr(read(tmp_path, like, CLEAN[like][1]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("requests.jsonl", '{"query": "q", "candidates": []}\n\n{"query": ', ":3: not valid JSON"),
        ("requests.jsonl", '{"query": "q", "query": "r"}', ":1: not valid JSON: the key 'query'"),
        ("requests.jsonl", '{"query": "q"}', ":1: candidates: Field required"),
        ("requests.json", '[\n{"query": "q", "candidates": []},\n3]', "item 2: expected an object"),
        ("requests.jsonl", '{"query": "q"}'.encode("utf-16"), ":1: this is not UTF-8"),
        ("requests.jsonl.gz", gzip.compress(b"\n" * 99, mtime=0)[:-9], "Compressed file ended"),
        ("queries.tsv", "1\tfine\n2\tgröße".encode("latin-1"), ":2: this is not UTF-8"),
        ("queries.tsv", "1,one query", ":1: separate columns by tabs"),
        ("queries.tsv", '1\t"two\nwhole lines"', ":2: 1 columns"),
        ("queries.tsv", "1\tone\n1\ttwo", ":2: '1' appears again"),
        ("queries.tsv", "1\ttitle\ttext", ":1: 3 columns"),
        ("corpus.jsonl", '{"_id": 1.0, "text": "x"}', ":1: an ID must be"),
        ("corpus.jsonl", '{"_id": 1, "prose": "x"}', ":1: the object has none of the keys"),
        ("qrels.txt", "1 0 7 1\n1 0 8", ":2: 3 columns"),
        ("qrels.txt", "1 0 7 0.5", ":1: the grade '0.5'"),
        ("bm25.run", "1 Q0 7 1 2,5 x", ":1: the score '2,5'"),
        ("bm25.run", "1 Q0 7 1 2 x\n1 Q0 7 2 1 x", ":2: '7' appears again"),
        ("settings.toml", "depth = 1\nmodel = openai/x", "line 2"),
        ("settings.toml", "dept = 1", "dept: unknown field"),
        ("settings.toml", 'api_key = "sk-1"', "api_key_env"),
    ],
)
def test_a_broken_file_gets_its_name_line_and_cause(tmp_path, name, content, message):
    with pytest.raises(UsageError) as raised:
        read(tmp_path, name, content)
    assert str(raised.value).startswith(str(tmp_path / name))
    assert message in str(raised.value)


def test_a_spreadsheets_quotes_are_undone_and_a_typed_phrase_is_kept(tmp_path):
    topics = read(tmp_path, "queries.tsv", '1\t"say ""hi"" now"\n2\t"exact phrase"\n3\t"a" or "b"')
    texts = [each.query.text for each in topics.values()]
    assert texts == ['say "hi" now', '"exact phrase"', '"a" or "b"']
