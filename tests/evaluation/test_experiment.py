import asyncio
import json
import random
import subprocess
import sys

import pytest

from listwise import BatchStopped, ReplayMiss, Reranker, UsageError
from listwise.evaluation import Experiment, evaluate
from tests.evaluation.samples import dataset, experiment_file, lines
from tests.support.helpers import eventually, llm
from tests.support.server import Server, after, error, perfect, silence

TWO_PROMPTS = '[variants.a]\n[variants.b]\nprompt = "brackets@1"'


def load(*arguments, **keywords):
    return Experiment.from_file(experiment_file(*arguments, **keywords))


def test_killed_halfway_it_resumes_and_then_replays(tmp_path):
    with Server(default=silence) as server:
        server.script.extend([perfect] * 11)
        path = experiment_file(tmp_path, server, TWO_PROMPTS, defaults="max_concurrency = 1")
        with subprocess.Popen([sys.executable, "-m", "listwise", "experiment", path]) as process:
            reached = eventually(lambda: len(server.calls) == 12, 120)
            process.kill()
        assert reached
        server.default = perfect
        resumed = Experiment.from_file(path).run()
    prompts = [call.prompt for call in server.calls]
    assert (len(prompts), len(set(prompts))) == (17, 16)
    assert prompts[12] == prompts[11]  # the one that was in flight
    replayed = Experiment.from_file(path).run(replay=True)
    assert replayed.comparisons == resumed.comparisons
    assert replayed["b"].queries == resumed["b"].queries
    assert replayed["b"].operation.calls == 8


def test_a_failure_is_asked_again(server, tmp_path):
    server.script.append(error(400))
    experiment = load(tmp_path, server, "[variants.a]")
    assert experiment.run()["a"].fallback_rate == 1 / 8
    assert experiment.run(replay=True)["a"].fallback_rate == 1 / 8
    assert experiment.run()["a"].fallback_rate == 0
    assert len(server.calls) == 9


def test_a_replay_miss_names_its_variant_and_query(server, tmp_path):
    load(tmp_path, server, "[variants.a]").run()
    with pytest.raises(ReplayMiss, match=r"b, query 'q\d': This request is not in the"):
        load(tmp_path, server, TWO_PROMPTS).run(replay=True)


def test_identical_variants_agree_on_a_model_that_is_not_deterministic(server, tmp_path):
    async def at_random(call):
        return json.dumps({"ranking": random.sample(range(1, 7), 6)})

    server.default = at_random
    variants = "[variants.a]\n[variants.b]\nwindow = 20\n[variants.c]\ndepth = 50"
    report = load(tmp_path, server, variants, top='baseline = "a"').run()
    assert [each.ties for each in report.comparisons[1:]] == [8, 8]
    assert (report["b"].same_as, report.comparisons[1].finding) == ("a", "no_difference")
    assert len(server.calls) == 8


def test_two_endpoints_run_at_once_and_keep_their_own_answers(server, tmp_path):
    async def once_both_are_asked(call):
        while not (server.calls and other.calls):  # noqa: ASYNC110  (two loops)
            await asyncio.sleep(0.005)
        return '{"ranking": [1, 2, 3, 4, 5, 6]}'

    server.default = once_both_are_asked
    with Server() as other:
        variants = f'[variants.a]\n[variants.b]\nbase_url = "{other.url}"'
        report = load(tmp_path, server, variants, defaults="deadline = 10").run()
    assert (len(server.calls), len(other.calls)) == (8, 8)
    assert [(each.wins, each.ties) for each in report.comparisons] == [(0, 8), (8, 0)]
    assert report["a"].fallback_rate == 0


def test_one_folder_for_two_endpoints_is_refused(server, tmp_path):
    variants = {
        "a": Reranker(llm(server, record=tmp_path)),
        "b": Reranker(llm(server, record=tmp_path, base_url=f"{server.root}/other")),
    }
    with pytest.raises(UsageError, match="each other's answers"):
        evaluate(dataset(lines()), variants)


def test_variants_take_turns_at_one_endpoint(server, tmp_path):
    server.default = after(0.05)
    variants = f'{TWO_PROMPTS}\nbase_url = "{server.url}/"'
    report = load(tmp_path, server, variants, defaults="max_concurrency = 2").run()
    assert server.most_in_flight <= 2
    assert len({"[] > []" in call.prompt for call in server.calls[:8]}) == 1
    assert report["a"].fallback_rate == report["b"].fallback_rate == 0


def test_a_tight_deadline_does_not_borrow_a_loose_ones_answers(server, tmp_path):
    server.default = after(0.3)
    variants = "[variants.loose]\n[variants.tight]\ndeadline = 0.1"
    report = load(tmp_path, server, variants, queries=2).run()
    assert (report["loose"].fallback_rate, report["tight"].fallback_rate) == (0, 1)


def test_a_dry_run_bounds_the_real_one_and_leaves_nothing(server, tmp_path):
    experiment = load(
        tmp_path, server, TWO_PROMPTS, top="order_sensitivity = true", defaults="price = [1, 2]"
    )
    planned = experiment.estimate()
    assert not server.calls
    assert not experiment.recordings.exists()
    told = {}
    spent = experiment.run(progress=lambda name, *count: told.update({name: count}))["a"].operation
    assert told == dict.fromkeys(planned, (8, 8))
    assert sum(each.calls for each in planned.values()) == len(server.calls) == 48
    assert spent.cost <= planned["a"].cost


def test_a_variant_can_unset_defaults(server, tmp_path):
    variants = "[variants.local]\nmodel = false\n[variants.all]\ndepth = false"
    local, everything = load(tmp_path, server, variants, defaults="depth = 3").variants.values()
    assert (local.model, local.base_url, local.depth) == (None, None, 3)
    assert (everything.model, everything.depth) == ("stand-in", None)


@pytest.mark.parametrize(
    ("top", "variants", "message"),
    [
        ("", "[variants.a]\nwidnow = 3", "variants.a: widnow: unknown field"),
        ("", "[variants.a]\nwidnow = false", "variants.a: widnow: unknown field"),
        ("", '[variants.a]\n[variants.b]\nprompt = "gone"', "variants.b: Unknown prompt"),
        ("", '[variants.a]\nrun = "a.run"\ndepth = 3', "no other setting"),
        ("", '[variants.a]\n[variants.b]\nrun = "gone.run"', "gone.run: No such file"),
        ("", '[variants.a]\napi_key = "k"', "api_key_env"),
        ("alpha = 5", "[variants.a]", "alpha"),
        ("", "", "variants: Field required"),
        ("", "[variants.a", "not valid TOML.*line"),
    ],
)
def test_a_faulty_file_is_explained_before_any_call(server, tmp_path, top, variants, message):
    with pytest.raises(UsageError, match=rf"trial\.toml: .*{message}"):
        load(tmp_path, server, variants, top=top).run()
    assert not server.calls


def test_a_rejected_key_stops_it_and_it_resumes(server, tmp_path):
    server.script.extend([perfect] * 3)
    server.default = error(401)
    experiment = load(tmp_path, server, "[variants.a]", top="concurrency = 1")
    with pytest.raises(BatchStopped, match="auth"):
        experiment.run()
    server.default = perfect
    assert (experiment.run()["a"].fallback_rate, len(server.calls)) == (0, 9)


def test_a_backup_is_recorded_and_replayed_too(server, tmp_path):
    server.default = error(400)
    with Server() as second:
        variant = (
            f'[variants.a]\ncache = true\nbackup = {{ model = "m", base_url = "{second.url}" }}'
        )
        experiment = load(tmp_path, server, variant)
        recorded = experiment.run()["a"]
    assert (recorded.fallback_rate, recorded.operation.calls, len(second.calls)) == (1, 16, 8)
    assert experiment.run(replay=True)["a"].queries == recorded.queries
