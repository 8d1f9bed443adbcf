"""Any scorer, in any role, from a settings file."""

import json
import sys
import textwrap

import pytest

from listwise import Budget, RerankAPI, Reranker, Scorer, Settings, Shortlist, UsageError, Verdict
from listwise.evaluation import Experiment
from tests.support.helpers import ROOT, SAMPLE, Answering, best_last, ids, llm, passages
from tests.support.server import error

OWN = """
    from listwise import RerankAPI, Scorer, Verdict

    class Service(RerankAPI):
        pass

    class ByLength(Scorer):
        def __init__(self, price=0.0):
            self.price = price

        async def score(self, query, candidates):
            scores = {each.id: 1 / (1 + len(each.text)) for each in candidates}
            return Verdict(scores=scores, cost=self.price)
"""


@pytest.fixture
def kinds(server, tmp_path):
    sys.modules.pop("own_scorers", None)
    (tmp_path / "own_scorers.py").write_text(textwrap.dedent(OWN))
    return {
        "llm": f'model = "chat"\nbase_url = "{server.url}"\n',
        "api": f'kind = "rerank_api"\nmodel = "service"\nbase_url = "{server.url}"\n',
        "sub": f'kind = "own_scorers:Service"\nmodel = "service"\nbase_url = "{server.url}"\n',
        "own": 'kind = "own_scorers:ByLength"\narguments = {price = 0.25}\n',
    }


@pytest.mark.parametrize(
    ("kind", "model"),
    [("llm", "chat"), ("api", "service"), ("sub", "service"), ("own", "ByLength")],
)
@pytest.mark.parametrize("role", ["model", "shortlist", "backup"])
def test_each_kind_plays_each_role_and_replays(server, command, tmp_path, kinds, kind, model, role):
    first = f'model = "first"\nbase_url = "{server.url}"\n'
    text = {
        "model": kinds[kind],
        "shortlist": f"{first}shortlist = 2\n[shortlist_scorer]\n{kinds[kind]}",
        "backup": f"{first}[[backup]]\n{kinds[kind]}",
    }[role]
    (path := tmp_path / "settings.toml").write_text(text)
    usual = server.default

    async def failing_first(call):
        return await (error(400) if call.body["model"] == "first" else usual)(call)

    server.default = failing_first if role == "backup" else usual
    is_local = (kind, role) == ("own", "model")
    for flags in (
        [[]] if is_local else [[mode, tmp_path / "calls"] for mode in ("--record", "--replay")]
    ):
        server.calls.clear()
        result = json.loads(
            command("rerank", SAMPLE, "--settings", path, *flags).out.split("\n")[0]
        )
        stage = {"model": [result], "shortlist": [result["shortlist"]], "backup": result["backups"]}
        assert (stage[role][0]["revisions"]["model"], stage[role][0]["reason"]) == (model, None)
    assert not server.calls


def test_a_name_is_enough_for_a_service_or_a_kind():
    settings = Settings(
        model="cohere/rerank-v3.5", backup=["voyage/rerank-3", "openai/x", "cross-encoder"]
    )
    scorers = settings.build().settings.scorers
    assert [type(each).__name__ for each in scorers] == [
        "RerankAPI",
        "RerankAPI",
        "LLM",
        "CrossEncoder",
    ]


def test_any_mix_can_be_stored(server):
    service = RerankAPI("s", base_url=server.url, max_documents=7)
    described = Settings.of(Reranker(llm(server), shortlist=Shortlist(5, service), backup=service))
    again = Settings.from_table(json.loads(json.dumps(described.as_table()))).build().settings
    assert again.shortlist.scorer.settings == again.backup[0].settings == service.settings


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"kind": "reranker"}, "Unknown kind"),
        ({"kind": "no_such_module:Thing"}, "no_such_module"),
        ({"kind": "json:JSONDecoder"}, "not a subclass of Scorer"),
        ({"kind": "listwise.testing:FailingScorer"}, "Give it `arguments`"),
        ({"kind": "rerank_api"}, "needs a model"),
        (
            {"model": "cohere/rerank-v3.5", "device": "cpu"},
            "device is not a setting of the kind",
        ),
        ({"shortlist_scorer": "cross-encoder"}, "size of a shortlist"),
    ],
)
def test_a_mistake_is_named(table, message):
    with pytest.raises(UsageError, match=message):
        Settings.from_table(table).build()


def test_an_experiment_mixes_kinds_and_prices_a_users_own(tmp_path, kinds):
    data = json.dumps(str(ROOT / "examples" / "judged.jsonl"))
    (path := tmp_path / "e.toml").write_text(
        f'data.path = {data}\n[defaults]\n{kinds["llm"]}prompt = "score@1"\n[variants.llm]\n'
        f"[variants.api]\n{kinds['api']}[variants.own]\n{kinds['own']}"
    )
    report = Experiment.from_file(path).run()
    assert [each.fallback_rate for each in report.variants] == [0] * 4
    assert report["own"].operation.cost == 0.25 * report.query_count


class Paid(Scorer):
    def __init__(self, **used):
        self.used = used

    async def score(self, query, candidates):
        return Verdict(order=[each.id for each in candidates], **self.used)


def test_a_reported_cost_counts_and_is_capped():
    scorer = Paid(cost=0.5, input_tokens=10)
    usage = Reranker(scorer).rerank("q", passages(40)).usage
    assert (usage.calls, usage.cost, usage.input_tokens) == (3, 1.5, 30)
    result = Reranker(scorer, budget=Budget(max_cost=1.2)).rerank("q", passages(40))
    assert (result.reason, result.usage.cost) == ("over_budget", 1.0)
    assert Reranker(Paid(cost=float("nan"))).rerank("q", passages(2)).reason == "schema"


@pytest.mark.parametrize("kind", ["api", "own"])
def test_the_doctor_sees_any_kind(command, tmp_path, kinds, kind):
    (path := tmp_path / "settings.toml").write_text(kinds[kind])
    ran = command("doctor", "--settings", path)
    assert (ran.code, "answered" in ran.out, "missed an obvious answer" in ran.out) == (
        3,
        True,
        True,
    )


def test_a_declared_cost_is_capped_before_any_call():
    scorer = Paid(cost=0.5)
    scorer.max_call_cost = 0.5
    assert Reranker(scorer, budget=Budget(max_cost=0.1)).rerank("q", passages(9)).calls == ()
    result = Reranker(scorer, budget=Budget(max_cost=1, reduce_depth=True)).rerank(
        "q", passages(90)
    )
    assert (result.status, result.budgets.depth) == ("reranked", 30)


def test_a_shortlist_in_windows_picks_the_true_best():
    reranker = Reranker(Answering(best_last), shortlist=Shortlist(20, Answering(best_last)))
    assert ids(reranker.rerank("q", passages(100)))[:20] == [f"d{n}" for n in range(99, 79, -1)]


def test_a_pointwise_scorer_gets_batches():
    scorer = Answering(lambda window: Verdict(scores={e: int(e[1:]) / 100 for e in window}), 40)
    scorer.pointwise = True
    result = Reranker(scorer).rerank("q", passages(100))
    assert (ids(result), len(scorer.windows)) == ([f"d{n}" for n in range(99, -1, -1)], 3)
    scorer.answer = best_last
    assert Reranker(scorer).rerank("q", passages(100)).reason == "bad_score"


def test_a_backup_with_no_price_is_found_before_an_outage(server):
    with pytest.raises(UsageError, match="needs a price"):
        Reranker(Paid(), backup=llm(server), budget=Budget(max_cost=1)).warm_up()


def test_two_modules_of_one_name_are_not_confused(tmp_path, kinds):
    Settings.from_table({"kind": "own_scorers:ByLength"}, folder=tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "own_scorers.py").write_text("")
    with pytest.raises(UsageError, match="rename"):
        Settings.from_table({"kind": "own_scorers:ByLength"}, folder=tmp_path / "other")


def test_local_scorers_follow_the_files_settings_in_any_role():
    table = {
        "model": "openai/x",
        "shortlist": 5,
        "shortlist_scorer": "late-interaction",
        "vectors": "v",
    }
    table |= {
        "backup": ["cross-encoder", "cross-encoder/other"],
        "cross_encoder": {"precision": "int8"},
    }
    built = Settings.from_table(Settings.from_table(table).as_table()).build().settings
    assert built.shortlist.scorer.settings.vectors == "v"
    assert [(e.settings.model, e.settings.precision) for e in built.backup] == [
        (None, "int8"),
        ("cross-encoder/other", "int8"),
    ]
