"""With no model named, each request gets the one that can read it."""

# ruff: noqa: RUF001

import inspect
import pickle
import threading

import pytest

from listwise import CrossEncoder, Passage, Reranker, Settings, Shortlist, UsageError
from listwise.evaluation import calibrate
from listwise.policies import Scale, Threshold
from listwise.scorers.local import loading
from listwise.scorers.local.language import is_english
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL
from listwise.testing import ScriptedScorer
from tests.evaluation.samples import dataset
from tests.scorers.local.samples import ANSWER, QUERY, filler
from tests.support.helpers import ids

ENGLISH = QUERY, ["Cats purr when they are content.", ANSWER]
RUSSIAN = (
    "Почему небо голубое?",
    ["Кошки мурлычут.", "Небо голубое, так как воздух рассеивает свет."],
)
FOREIGN = {
    "ru": RUSSIAN,
    "zh": ("天空为什么是蓝色的", ["猫会打呼噜。", "空气散射蓝光。"]),
    "zh with code": ("如何使用 pandas groupby", ["使用 df.groupby('a').sum() 对数据分组求和"]),
    "hi": ("आसमान नीला क्यों है", ["हवा नीली रोशनी को बिखेरती है।"]),
    "de": ("Warum ist der Himmel blau?", ["Katzen schnurren.", "Die Luft streut blaues Licht."]),
    "de titles": (
        "Passwort vergessen",
        ["Rechnung stornieren", "Passwort ändern", "Konto löschen"],
    ),
    "fr": ("délai de remboursement", ["Le remboursement est effectué sous cinq jours ouvrés."]),
    "es": ("receta de paella", ["El arroz se cuece con caldo durante veinte minutos."]),
    "nl": ("openingstijden", ["De winkel is op zaterdag tot vijf uur geopend."]),
    "id": ("cara membuat kopi", ["Tuangkan air panas ke dalam cangkir lalu aduk sampai rata."]),
    "English query": (QUERY, ["Die Luft streut blaues Licht stärker als rotes Licht."]),
    "interleaved": (QUERY, [ANSWER, RUSSIAN[1][1]] * 20),
    "Greek": ("Γιατί είναι μπλε", ["Ο αέρας σκεδάζει το φως."]),
    "HTML": ("Lieferzeit", ['<p class="x">Die <b>Lieferzeit</b> beträgt <i>drei</i> Tage.</p>']),
    "English passages": ("Warum ist der Himmel blau?", ENGLISH[1]),
    "a few of many": (
        QUERY,
        [*[filler(3)] * 8, "Le ciel est bleu parce que l'air diffuse le bleu."],
    ),
}
SOURCE = inspect.getsource(inspect)
STILL_ENGLISH = {
    "prose": ENGLISH,
    "science": (
        "α-synuclein in vivo",
        ["Phosphorylated α-synuclein (pS129) induces TNF-α via NF-κB in Mus musculus."],
    ),
    "code": ("getargspec kwargs", [SOURCE[at : at + 300] for at in range(0, 30_000, 300)]),
    "shell": ("kubectl get pods", ["kubectl get pods -n kube-system -o json | jq .items[0]"]),
    "names": ("Rio de Janeiro", ["Rio de Janeiro is in Brazil.", "Ludwig van Beethoven"]),
    "a quoted name": ("tokyo", ["Tokyo (東京) is the capital of Japan, and its largest city."]),
    "authors": (
        QUERY,
        [ANSWER, "Giuseppe Rossi, Francesca Bianchi, Università degli Studi Milano"],
    ),
    "formulas": ("αβ TCR", ["ΔΔG = αβ + γδ", "TNF-α and IL-1β activate γδ T cells"]),
    "a borrowed phrase": ("cinco de mayo fiesta menu", ["A menu of tacos for Cinco de Mayo."]),
    "no words": ("q", ["", "1234 5678", "a", "\x00\ud800"]),
    "one of many": (QUERY, [*[filler(3)] * 30, RUSSIAN[1][1]]),
}


def reads_as_english(query, texts, language=None):
    passages = [Passage(str(n), {"text": text}) for n, text in enumerate(texts)]
    return is_english(query, passages, language)


@pytest.mark.parametrize("name", [*FOREIGN, *STILL_ENGLISH])
def test_english_is_told_from_other_languages(name):
    assert reads_as_english(*(FOREIGN | STILL_ENGLISH)[name]) == (name in STILL_ENGLISH)


def test_the_querys_language_speaks_for_the_query_alone():
    assert not reads_as_english("Gift", ["Hotel"], language="de-AT")
    assert reads_as_english("Warum ist der Himmel blau?", ENGLISH[1], language="EN")
    assert not reads_as_english(QUERY, RUSSIAN[1], language="en")
    assert reads_as_english(*ENGLISH, language="python")


@pytest.fixture(scope="module")
def automatic():
    encoder = CrossEncoder()
    yield encoder
    encoder.close()


@pytest.fixture
def second_model(monkeypatch):
    """Stands between the loader and the multilingual model: `load` is called in its place."""

    class Stand:
        tries = 0

        def load(self):
            raise UsageError("Cannot get it from the hub. Check the network.")

    real, stand = loading.EngineLoader.load, Stand()

    def load(loader):
        if loader.name == MULTILINGUAL_MODEL:
            stand.tries += 1
            stand.load()
            loader.name = ENGLISH_MODEL
        return real(loader)

    monkeypatch.setattr(loading.EngineLoader, "load", load)
    return stand


def test_each_request_gets_its_model_and_names_it(automatic):
    reranker = Reranker(automatic)
    for request, model in [(RUSSIAN, MULTILINGUAL_MODEL), (ENGLISH, ENGLISH_MODEL)]:
        result = reranker.rerank(*request)
        assert (result.status, ids(result), result.revisions.model) == (
            "reranked",
            ["1", "0"],
            model,
        )


def test_a_shortlist_chooses_too(automatic):
    result = Reranker(ScriptedScorer(), shortlist=Shortlist(1, automatic)).rerank(*RUSSIAN)
    assert (ids(result), result.shortlist.revisions.model) == (["1", "0"], MULTILINGUAL_MODEL)


def test_english_and_a_named_model_never_need_the_other(second_model):
    assert Reranker().rerank(*ENGLISH).status == "reranked"
    assert Reranker(CrossEncoder(ENGLISH_MODEL)).rerank(*RUSSIAN).revisions.model == ENGLISH_MODEL
    assert second_model.tries == 0


@pytest.mark.parametrize("model", [None, ENGLISH_MODEL])
def test_the_choice_survives_storing_and_pickling(model):
    reranker = Reranker(CrossEncoder(model))
    for copy in (Settings.of(reranker).build(), pickle.loads(pickle.dumps(reranker))):
        assert bool(copy.settings.scorer.other_models()) == (model is None)


def test_a_model_that_cannot_be_had_is_a_fallback_with_the_remedy(second_model):
    reranker = Reranker()
    for _ in range(3):
        result = reranker.rerank(*RUSSIAN)
        assert (result.status, result.reason) == ("fallback", "model_unavailable")
        assert (ids(result), result.revisions.model) == (["0", "1"], MULTILINGUAL_MODEL)
        assert "Check the network" in result.detail
    assert second_model.tries == 1
    assert reranker.rerank(*ENGLISH).status == "reranked"


def test_a_warm_reranker_keeps_its_deadline_while_the_model_loads(second_model):
    may_finish = threading.Event()
    second_model.load = may_finish.wait
    reranker = Reranker()
    reranker.warm_up()
    result = reranker.rerank(*RUSSIAN, deadline=2.1)
    assert result.reason == "model_unavailable"
    assert "Name it as the model" in result.detail
    may_finish.set()
    assert reranker.rerank(*RUSSIAN).status == "reranked"


@pytest.mark.parametrize("way", ["first request", "batch"])
def test_a_first_request_and_a_batch_wait_for_the_model(second_model, way):
    second_model.load = lambda: None
    reranker = Reranker(deadline=1.9)  # too short to be let wait on the clock
    if way == "batch":
        [result] = reranker.rerank_many([{"query": RUSSIAN[0], "candidates": RUSSIAN[1]}])
    else:
        result = reranker.rerank(*RUSSIAN)
    assert result.status == "reranked"


@pytest.mark.parametrize(("own", "other"), [(ENGLISH, RUSSIAN), (RUSSIAN, ENGLISH)])
def test_a_threshold_applies_to_its_own_model_only(automatic, own, other):
    revisions = Reranker(automatic).rerank(*own).revisions
    reranker = Reranker(automatic, policies=[Threshold(min_score=99, scale=Scale.of(revisions))])
    assert reranker.rerank(*own).insufficient_evidence is True
    result = reranker.rerank(*other)
    assert (len(result.items), result.insufficient_evidence) == (2, None)


def test_calibrating_mixed_queries_is_for_the_model_that_scored_most(automatic):
    records = [
        {"id": f"q{n}", "query": query, "candidates": texts, "judgments": {"1": 1}}
        for n, (query, texts) in enumerate([*[RUSSIAN] * 12, ENGLISH])
    ]
    found = calibrate(dataset(records), Reranker(automatic), 0.9)
    assert (found.threshold.scale.model, found.other_model) == (MULTILINGUAL_MODEL, 1)
