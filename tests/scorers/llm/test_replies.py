import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from listwise import ScorerFailure
from listwise.errors import REPLY_CAUSES
from listwise.scorers.llm.replies import read_reply

IDS = ["a", "b", "c"]


@pytest.mark.parametrize(
    ("reply_format", "text"),
    [
        ("ranking", '{"ranking": [3, 1, 2]}'),
        ("ranking", ' \n```json\n{"ranking": [3,1,2]}\n```\n'),
        ("ranking", '<think>[1] > [2]?</think>\n```\n{"ranking": [3,1,2]}```'),
        ("ranking", 'Maybe {"ranking": [1, 2, 3]}? No.\n</think>\n\n{"ranking": [3,1,2]}'),
        ("ranking", 'Sure! For [3] passages:\n```json\n{"ranking": [3, 1, 2]}\n```\nDone.'),
        ("ranking", '[3] is best. {"ranking": [3, 1, 2]}'),
        ("brackets", "Hmm, [1] > [2]?</think>[3] > [1] > [2]"),
        ("scores", '{"scores": {"2": 0.0, "1": 0.5, "3": 1}}'),
        ("brackets", "\n[3] > [1]>[2] "),
    ],
)
def test_only_wrapping_is_removed(reply_format, text):
    assert read_reply(text, reply_format, IDS).order == ("c", "a", "b")


def scores(second):
    return '{"scores": {"1": 0.8, "2": ' + second + ', "3": 0.2}}'


REJECTED = {
    "ranking": {
        "empty_reply": ["", " \n", "<think>hm</think>", "```json\n```"],
        "cut_off": ["<think>Let me see"],
        "invalid_json": [
            "Here are 3 passages: 3, 1, 2",
            'First {"ranking": [1, 2, 3]}, or rather {"ranking": [3, 1, 2]}',
            '{"ranking": [1, 2, 3]} No: {"ranking": [3, 1,',
            '{"ranking": [1, 2, 3]}\n{"ranking": [1, 2, 3]}',
            'Well. <think>Perhaps {"ranking": [1, 2, 3]}',
            '{"ranking": [3, 1, 2',
            '{"ranking": [1, 2, 3], "ranking": [3, 1, 2]}',
            '{"ranking": [' + "1" * 5000 + "]}",
            "[" * 100_000,
            "[" * 30 + "]" * 30,
        ],
        "schema": [
            "[3, 1, 2]",
            "null",
            '{"ranking": []}',
            '{"ranking": [3, 1, 2], "why": "x"}',
            *(f'{{"ranking": [3, {one}, 2]}}' for one in ("true", '"1"', "1.0", "1e0", "NaN")),
            '{"ranking": [' + "1," * 100_000 + "1]}",
            " " * 1_000_001,
        ],
        "unknown_id": ['{"ranking": [0, 1, 2]}', '{"ranking": [-1, 1, 2]}', '{"ranking": [4, 4]}'],
        "duplicate_id": ['{"ranking": [1, 1]}', '{"ranking": [1, 2, 3, 1]}'],
        "omitted_id": ['{"ranking": [1, 2]}'],
    },
    "scores": {
        "bad_score": [
            *map(scores, ["NaN", "Infinity", "-Infinity", "1e999", "true", '"good"', '"0.5"']),
            *map(scores, ["null", "1.01", "-0.1", "9" * 400, "[0.5]"]),
        ],
        "schema": ['{"scores": {}}', '{"scores": [1, 0, 0]}', scores("0")[:-1] + ', "x": 1}'],
        "unknown_id": ['{"scores": {"01": 1, "2": 1, "3": 1}}', '{"scores": {"0": 5}}'],
        "duplicate_id": [scores('0.1, "2": 0.9')],
        "omitted_id": ['{"scores": {"1": 0, "2": 0}}'],
    },
    "brackets": {
        "schema": [
            "try again in 3 seconds",
            "[3] > [1] > [2].",
            "3 > 1 > 2",
            "[\u0663] > [1] > [2]",
        ],
        "unknown_id": ["[0] > [1] > [2]", "[-1] > [1] > [2]"],
        "duplicate_id": ["[1] > [1] > [2]"],
        "omitted_id": ["[1] > [2]"],
    },
}


@pytest.mark.parametrize(
    ("reply_format", "cause", "text"),
    [(f, cause, t) for f, by in REJECTED.items() for cause, texts in by.items() for t in texts],
    ids=lambda value: value[:40],
)
def test_a_bad_reply_is_rejected_with_its_cause(reply_format, cause, text):
    with pytest.raises(ScorerFailure) as raised:
        read_reply(text, reply_format, IDS)
    assert raised.value.cause == cause


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 4) | st.floats() | st.text(max_size=2),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("1234"), inner),
)


@given(
    st.sampled_from(["ranking", "scores", "brackets"]),
    st.text()
    | st.dictionaries(st.sampled_from(["ranking", "scores"]), json_values).map(json.dumps),
)
def test_any_reply_is_a_permutation_or_a_failure(reply_format, text):
    try:
        outcome = sorted(read_reply(text, reply_format, IDS).order)
    except ScorerFailure as failure:
        outcome = failure.cause
    assert outcome in [IDS, *REPLY_CAUSES]


def test_real_malformed_replies_are_all_rejected(data):
    causes = Counter()
    with (data / "malformed-replies.jsonl").open() as lines:
        for record in map(json.loads, lines):
            with pytest.raises(ScorerFailure) as raised:
                read_reply(record["response"], "brackets", [str(n) for n in range(record["n"])])
            causes[raised.value.cause] += 1
    assert causes.total() == 1869
    assert causes.keys() <= set(REPLY_CAUSES)
