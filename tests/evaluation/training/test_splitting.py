import random

import pytest

from listwise import Query
from listwise.errors import UsageError
from listwise.evaluation.training import Export, ExportOptions, likeness
from tests.evaluation.samples import dataset, perfect


def record(number, query=None, positive=None, **extra):
    texts = ["value=1", f"value=900 about {number if positive is None else positive}"]
    line = {"id": f"q{number}", "query": query or f"query {number}", "candidates": texts}
    return line | {"judgments": {"1": 1}} | extra


@pytest.fixture
def held_out(tmp_path):
    def run(records, **options):
        export = Export(dataset(records), perfect(), ExportOptions(**options))
        return {int(each[1:]) for each in export.write(tmp_path, overwrite=True).held_out_ids}

    return run


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("Reset my password", "  reset my PASSWORD?! ", True),
        ("log in", "login", True),
        ("reset my password", "reset my pasword", True),
        ("how do I reset my password", "how can I reset my password", True),
        ("team plan price", "price team plan", True),
        ("如何重置我的账户密码", "如何重置我的账户密码呢", True),
        ("what does error 429 mean", "what does error 422 mean", False),
        ("reset my password", "close my account", False),
        ("???", "!!!", False),
    ],
)
def test_what_counts_as_a_repeat(one, other, alike):
    assert len(likeness.group_repeats([Query(text=one), Query(text=other)]).members()) == 2 - alike


def test_queries_from_one_template_are_not_all_compared():
    draws = random.Random(0)
    words = ("".join(draws.choices("abcdefghij", k=6)) for _ in range(1500))
    texts = [f"please tell me the opening hours of the shop in {each}" for each in words]
    pairs = likeness._worth_comparing(texts, [likeness._trigrams(each) for each in texts])
    assert sum(1 for _ in pairs) < len(texts) * 300 < len(texts) ** 2 / 2


def test_topics_and_repeats_stay_on_one_side_in_any_order_of_the_file(held_out):
    records = [record(n, positive=n // 2) for n in range(40)]
    records += [record(40 + n, query=f"QUERY  {n}?") for n in range(10)]
    splits = [held_out(records, seed=seed, held_out=0.4) for seed in range(4)]
    for split in splits:
        assert 18 <= len(split) <= 22
        assert all((n in split) == (n + 1 in split) for n in range(0, 40, 2))
        assert all((n in split) == (n + 40 in split) for n in range(10))
    assert splits[0] != splits[1]
    assert held_out(records[::-1], held_out=0.4) == splits[0]


def test_a_tag_names_the_topic(held_out):
    records = [record(n, tags={"area": "abcdeABCDE"[n]}) for n in range(10)]
    one, other = sorted(held_out(records, split_tag="area"))
    assert other == one + 5


def test_the_latest_new_queries_are_held_out(held_out):
    def on(day, text):
        return record(day, {"text": text, "as_of": f"2026-03-{day:02}T00:00Z"})

    records = [on(10, "Query 1!"), *(on(day, f"query {day}") for day in range(1, 10))]
    assert held_out(records, split_by="time") == {8, 9}


@pytest.mark.parametrize(
    "times",
    [
        ["2", "9", "9.5", "10", "10"],
        [
            "2025-12",
            "2026-01-02",
            "2026-01-03T09:00+09:00",
            "2026-01-03 01:00",
            "2026-01-03T01:00Z",
        ],
    ],
)
def test_a_tag_holds_the_time_and_a_tie_is_not_cut(held_out, times):
    records = [record(n, tags={"when": time}) for n, time in enumerate(times)]
    assert held_out(records, split_by="time", split_tag="when") == {3, 4}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "cannot be split by topic.*--held-out 0"),
        ({"split_by": "time"}, "'q0' has no as_of"),
        ({"split_tag": "area"}, "no tag 'area'.*Its tags: when"),
        ({"split_by": "time", "split_tag": "when"}, "'03/04/2026'.*2026-03-01"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused_before_the_teacher_runs(options, message):
    records = [record(n, positive=0, tags={"when": "03/04/2026"}) for n in range(3)]
    with pytest.raises(UsageError, match=message):
        Export(dataset(records), perfect(), ExportOptions(**options))
