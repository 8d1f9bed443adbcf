import asyncio
import json

import pytest

from listwise import LLM, Budget, Reranker, RerankFailed, Settings, Shortlist
from listwise.policies import Scale, Threshold
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.clock import simulated
from tests.support.helpers import SAMPLE, ids, llm, passages
from tests.support.server import Server, error, silence
from tests.support.simulation import Simulated, arriving, request
from tests.transport.test_recording import timeless


def by_value():
    return ScriptedScorer(lambda _, each: int(each.id[1:]) / 1000, max_window=None)


def test_backups_are_tried_in_order_until_one_answers():
    unused = ScriptedScorer()
    backups = [FailingScorer("auth"), by_value(), unused]
    reranker = Reranker(FailingScorer("timeout"), backup=backups)
    result = reranker.rerank("q", passages(3))
    assert (result.status, result.reason, result.ordered_by) == ("fallback", "timeout", "backup")
    assert (ids(result), unused.windows) == (["d2", "d1", "d0"], [])
    assert [each.reason for each in result.backups] == ["auth", None]
    assert reranker.counters.calls == {"timeout": 1, "auth": 1, "ok": 1}


@pytest.mark.parametrize("policy", ["first_stage", "partial", "empty", "raise"])
def test_a_backup_ranks_everything_and_its_scores_stay_apart(policy):
    first = FailingScorer("server_error", after=1)
    first.script = lambda *_: 0.9
    threshold = Threshold(min_score=0.5, scale=Scale.of(first.revisions()))
    reranker = Reranker(first, backup=by_value(), on_failure=policy, policies=[threshold])
    result = reranker.rerank("q", passages(30))
    assert ids(result) == [f"d{n}" for n in range(29, -1, -1)]
    assert (result.score_kind, result.insufficient_evidence) == ("rank", None)
    assert {(item.model_rank, item.model_score) for item in result.items} == {(None, None)}
    assert (result.items[0].backup.rank, result.items[0].backup.score) == (1, 0.029)


def test_on_failure_applies_when_every_backup_fails():
    reranker = Reranker(FailingScorer("timeout"), backup=FailingScorer("auth"), on_failure="raise")
    with pytest.raises(RerankFailed, match="timeout"):
        reranker.rerank("q", passages(3))


def test_after_a_shortlist_a_backup_orders_its_picks():
    backup, shortlist = ScriptedScorer(["d3", "d4"]), Shortlist(2, by_value())
    reranker = Reranker(FailingScorer("timeout"), shortlist=shortlist, backup=backup)
    assert ids(reranker.rerank("q", passages(5))) == ["d3", "d4", "d2", "d1", "d0"]
    assert backup.windows == [["d4", "d3"]]


def test_a_paid_backup_shares_the_budget_and_a_free_one_needs_none(server):
    server.default = error(500)
    with Server() as second:
        backups = [llm(second), by_value()]
        result = Reranker(llm(server), backup=backups, budget=Budget(max_calls=3)).rerank(
            "q", passages(3)
        )
    assert ([each.reason for each in result.backups], second.calls) == (["over_budget", None], [])


@simulated
async def test_each_backup_is_left_time_although_those_before_it_hang():
    def hung():
        return Simulated(trouble=lambda _: asyncio.sleep(1000))

    reranker = Reranker(hung(), backup=[hung(), Simulated()], schedule="dealt", deadline=15)
    result = await reranker.arerank_request(request(0))
    assert (result.ordered_by, ids(result), result.usage.seconds < 15) == ("backup", ["d99"], True)


@simulated
async def test_a_backup_takes_what_an_overloaded_model_turns_away():
    reranker = Reranker(Simulated(), backup=by_value(), schedule="dealt", deadline=8)
    results, _ = await arriving(reranker, 4, 60)
    assert {(each.reason, each.ordered_by) for each in results} == {
        (None, "model"),
        ("overloaded", "backup"),
    }


def test_a_file_names_backups_and_a_recording_covers_them(server, tmp_path):
    server.default = silence
    with Server() as second:
        table = {"model": "m", "base_url": server.url, "deadline": 1.5}
        table["backup"] = [{"model": "m", "base_url": second.url}]
        settings = Settings.from_table(table)
        stored = Settings.from_table(Settings.of(settings.build()).as_table())
        recorded = stored.overridden(record=str(tmp_path)).build().rerank("q", passages(3))
    replayed = settings.overridden(replay=str(tmp_path)).build().rerank("q", passages(3))
    assert (recorded.reason, recorded.ordered_by) == ("timeout", "backup")
    assert replayed.items == recorded.items
    assert replayed.backups[0].calls == recorded.backups[0].calls


def test_a_local_backup_that_ran_out_of_time_replays_so(server, tmp_path):
    class Slow(ScriptedScorer):
        async def score(self, query, candidates):
            await asyncio.sleep(1)
            return await super().score(query, candidates)

    server.default = error(401)
    recorded = Reranker(llm(server, record=tmp_path), backup=Slow(), deadline=0.5)
    replayed = Reranker(LLM("stand-in", replay=tmp_path), backup=Slow())
    one, other = (timeless(each.rerank("q", passages(3))) for each in (recorded, replayed))
    assert (one["ordered_by"], one["items"]) == ("first_stage", other["items"])


def test_the_command_goes_on_with_a_backup_when_the_model_is_gone(command):
    with Server() as gone:
        pass
    flags = ["--model", "m", "--base-url", gone.url, "--backup", "cross-encoder"]
    ran = command("rerank", SAMPLE, *flags)
    results = list(map(json.loads, ran.out.splitlines()))
    assert (ran.code, [each["ordered_by"] for each in results]) == (3, ["backup"] * 3)
    assert results[0]["items"][0]["id"] == "refund-never"


def test_a_backup_that_was_never_needed_does_not_hinder_a_replay(server, tmp_path):
    backup = {"model": "b", "base_url": server.url}
    settings = Settings.from_table({"model": "m", "base_url": server.url, "backup": backup})
    for mode in ("record", "replay"):
        reranker = settings.overridden(**{mode: str(tmp_path)}).build()
        assert reranker.rerank("q", passages(3)).status == "reranked"
    assert len(server.calls) == 1
