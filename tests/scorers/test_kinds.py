"""Any scorer, in any role, from a settings file."""

import json
import textwrap

import pytest

from listwise import Budget, RerankAPI, Reranker, Scorer, Settings, Shortlist, UsageError, Verdict
from listwise.evaluation import Experiment
from tests.support.helpers import ROOT, SAMPLE, llm, passages
from tests.support.server import error

OWN = """
    from listwise import Scorer, Verdict

    class ByLength(Scorer):
        def __init__(self, price=0.0):
            self.price = price

        async def score(self, query, candidates):
            scores = {each.id: 1 / (1 + len(each.text)) for each in candidates}
            return Verdict(scores=scores, cost=self.price)
"""


@pytest.fixture
def kinds(server, tmp_path):
    (tmp_path / "own_scorers.py").write_text(textwrap.dedent(OWN))
    return {
        "llm": f'model = "chat"\nbase_url = "{server.url}"\n',
        "api": f'kind = "rerank_api"\nmodel = "service"\nbase_url = "{server.url}"\n',
        "own": 'kind = "own_scorers:ByLength"\narguments = {price = 0.25}\n',
    }


@pytest.mark.parametrize(
    ("kind", "model"), [("llm", "chat"), ("api", "service"), ("own", "ByLength")]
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
            {"model": "cohere/rerank-v3.5", "prompt": "rank@1"},
            "prompt is not a setting of the kind",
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
