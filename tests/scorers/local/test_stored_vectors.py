"""Vectors are made once, are never stale, and their store never fails a request."""

import asyncio
import json
import pickle
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from listwise import Candidate, LateInteraction, Reranker, UsageError
from listwise.cli import app
from listwise.scorers.base import VisibleRequest
from listwise.scorers.local.late import store
from listwise.scorers.local.late.encoder import Encoder
from listwise.scorers.local.late.vectors import PassageVectors
from listwise.transport.ledger import NO_LIMIT
from tests.scorers.local.samples import ANSWER, QUERY, TEXTS, filler, judge, passages

MIXED = [*TEXTS, filler(60), {"title": "Optics", "text": ANSWER}]


@pytest.fixture
def encoded(monkeypatch):
    """The passages that the model has read."""
    seen, real = [], Encoder.passages
    monkeypatch.setattr(
        Encoder, "passages", lambda self, some, stop: seen.extend(some) or real(self, some, stop)
    )
    return seen


@pytest.fixture
def scorer(small_colbert, tmp_path):
    return LateInteraction(small_colbert, vectors=tmp_path / "vectors")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "vectors" / store.FILENAME


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_stored_vectors_give_the_same_verdict(small_colbert, file, encoded, precision):
    scorer = LateInteraction(small_colbert, vectors=file.parent, precision=precision)
    fresh = judge(scorer, MIXED)
    assert judge(pickle.loads(pickle.dumps(scorer)), MIXED) == fresh
    assert len(encoded) == len(MIXED)
    assert list(fresh.cuts) == ["7"]
    assert judge(LateInteraction(small_colbert, precision=precision, threads=1), MIXED) == fresh
    assert not any(word in file.read_bytes() for word in (b"scatters", b"Optics"))


def test_without_a_folder_memory_is_bounded(small_colbert, encoded, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES", 30_000)
    scorer = LateInteraction(small_colbert)
    assert judge(scorer, TEXTS) == judge(scorer, TEXTS)
    assert len(encoded) == len(TEXTS)
    judge(scorer, [filler(8, seed) for seed in range(8)])
    assert scorer.main.engine.unseen(passages(TEXTS)) == passages(TEXTS)


def test_vectors_larger_than_the_memory_are_still_scored(small_colbert, monkeypatch):
    monkeypatch.setattr(store, "MEMORY_BYTES", 100)
    assert judge(LateInteraction(small_colbert), [ANSWER]).scores


def test_no_change_meets_stale_vectors(small_colbert, tmp_path, file, encoded):
    model = shutil.copytree(small_colbert, tmp_path / "model")

    def is_new(text=ANSWER, **settings):
        encoded.clear()
        judge(LateInteraction(model, vectors=file.parent, **settings), [text])
        return bool(encoded)

    assert is_new() and not is_new(threads=1)
    assert is_new(ANSWER + "!") and is_new({"title": "Optics", "text": ANSWER})
    assert is_new(max_tokens=16) and is_new(keep="head") and is_new(precision="int8")
    (model / "artifact.metadata").write_text('{"mask_punctuation": false}')
    assert is_new()
    tensors = load_file(model / "model.safetensors")
    save_file(tensors | {"linear.weight": -tensors["linear.weight"]}, model / "model.safetensors")
    assert is_new()


def test_admission_knows_which_passages_have_vectors(scorer):
    async def size():
        session, some = scorer.open(VisibleRequest(QUERY, ())), passages([filler(20)])
        await session.start(some, 1, type("Ledger", (), {"seconds_left": NO_LIMIT}))
        return session.demand(some).size_at(1) - session.engine.query_size

    unseen = asyncio.run(size())
    judge(scorer, [filler(20)])
    assert unseen > 100 * asyncio.run(size())


def test_a_locked_store_fails_no_request(scorer, file, encoded, caplog):
    before = judge(scorer, TEXTS[:2])
    scorer.close()
    with closing(sqlite3.connect(file, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert judge(scorer, TEXTS[:2]) == judge(scorer, TEXTS[:2]) == before
    assert len(encoded) == 4
    assert caplog.text.count("database is locked") == 1


@pytest.mark.parametrize("pragma", ["max_page_count = 1", "query_only = 1"])
def test_a_full_or_read_only_store_serves_requests_but_stops_indexing(
    scorer, encoded, monkeypatch, pragma
):
    judge(scorer, TEXTS[:2])
    connect = sqlite3.connect

    def limited(*arguments, **options):
        (connection := connect(*arguments, **options)).execute(f"PRAGMA {pragma}")
        return connection

    monkeypatch.setattr(sqlite3, "connect", limited)
    assert judge(scorer, TEXTS) == judge(scorer, TEXTS)
    assert len(encoded) == len(TEXTS)
    with pytest.raises(UsageError, match="Cannot write"):
        asyncio.run(scorer.index(passages(MIXED)))


def test_damaged_or_deleted_vectors_are_made_again(scorer, file):
    before = judge(scorer, TEXTS)
    execute(file, "UPDATE passages SET vectors = zeroblob(length(vectors))")
    assert judge(scorer, TEXTS) == before
    shutil.rmtree(file.parent)
    assert judge(scorer, TEXTS) == before
    assert execute(file, "SELECT count(*) FROM passages") == [(len(TEXTS),)]


def test_what_is_not_a_store_of_ours_is_refused_and_left_alone(scorer, file):
    file.parent.mkdir()
    execute(file, "PRAGMA user_version = 2")
    with pytest.raises(UsageError, match="format 2"):
        scorer.load()
    file.write_text("notes " * 100)
    with pytest.raises(UsageError, match="damaged"):
        scorer.load()
    with pytest.raises(UsageError, match="is a file"):
        LateInteraction(vectors=file).load()
    assert file.read_text() == "notes " * 100


WRITER = """
import itertools, os, sys, time
from listwise.scorers.local.late.store import VectorFile
from listwise.scorers.local.late.vectors import PassageVectors
for number in itertools.count():
    key = f"{os.getpid()}-{number}".encode()
    VectorFile(sys.argv[1]).write({key: PassageVectors(key * 2000, [1], None)})
    print(key.decode(), flush=True)
    time.sleep(0.002)
"""


def test_what_several_processes_wrote_survives_their_kill(file):
    command = [sys.executable, "-c", WRITER, file.parent]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    keys = [writer.stdout.readline().strip() for writer in writers for _ in range(5)]
    time.sleep(0.05)
    for writer in writers:
        writer.kill()
        keys += writer.communicate()[0].split()
    found = store.VectorFile(file.parent).read(keys)
    assert found == {key: PassageVectors(key * 2000, [1], None) for key in keys}
    assert execute(file, "PRAGMA integrity_check") == [("ok",)]


def test_the_command_indexes_what_requests_will_ask_for(small_colbert, scorer, tmp_path, encoded):
    documents = [{"id": str(at), "title": "T" * at, "text": text} for at, text in enumerate(TEXTS)]
    corpus = tmp_path / "corpus.jsonl"
    command = [
        "index",
        str(corpus),
        "--model",
        str(small_colbert),
        "--vectors",
        scorer.settings.vectors,
    ]
    for count, new in [(3, 3), (7, 4)]:
        corpus.write_text("".join(json.dumps(each) + "\n" for each in documents[:count]))
        said = CliRunner().invoke(app, command, catch_exceptions=False).output
        assert f"Read {count} passages and stored vectors for {new} new" in said
    result = Reranker(scorer).rerank(QUERY, [Candidate(**each) for each in documents])
    assert (result.status, len(encoded)) == ("reranked", len(TEXTS))

    corpus.write_text(json.dumps({"id": "a", "text": "new"}) + "\n{broken\n")
    assert "corpus.jsonl:2" in str(CliRunner().invoke(app, command).exception)
    assert "--vectors" in str(CliRunner().invoke(app, command[:4]).exception)
    assert len(encoded) == len(TEXTS)
