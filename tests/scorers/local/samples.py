"""Texts, and a short way to score them."""

import asyncio
import json
import random

from listwise.types.verdict import Passage

QUERY = "why is the sky blue?"
ANSWER = "The sky is blue because air scatters blue light more than red light."
TEXTS = [
    "Knead the dough for ten minutes, then leave it in a warm place.",
    ANSWER,
    "Blue whales are the largest animals known to have lived.",
    "Der Himmel ist blau, weil die Luft das Licht streut. Naïve café!",
    "天空为什么是蓝色的",
    "def area(r):\n    return 3.14 * r ** 2",
    "sky",
]

_WHO = ["The council", "A farmer", "Our accountant", "The orchestra", "Her uncle", "The ferry crew"]
_DID = ["approved", "postponed", "repaired", "counted", "ordered", "delivered", "borrowed"]
_WHAT = ["the budget", "nine ladders", "a wooden fence", "some invoices", "the old tractor"]


def filler(sentences, seed=0):
    """Prose that has nothing to do with the query, at about seven tokens a sentence."""
    pick = random.Random(seed).choice
    return " ".join(f"{pick(_WHO)} {pick(_DID)} {pick(_WHAT)}." for _ in range(sentences))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def passages(texts):
    return [
        Passage(str(position), text if isinstance(text, dict) else {"text": text})
        for position, text in enumerate(texts)
    ]


def judge(encoder, texts, query=QUERY):
    return asyncio.run(encoder.score(query, passages(texts)))


def logits(encoder, texts, query=QUERY):
    return list(judge(encoder, texts, query).scores.values())
