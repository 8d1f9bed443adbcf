import re

from listwise.evaluation import Experiment
from tests.support.helpers import ROOT, run_python


def test_replay():
    ran = run_python(ROOT / "examples/replay.py")
    assert ran.stdout.startswith(
        "rank@1 reranked ['ok']\nbrackets@1 fallback ['schema', 'cut_off']\n"
    )
    assert "+Query: What does error 428" in ran.stdout


def test_multi_tenant_search():
    output = run_python(ROOT / "examples/multi_tenant_search.py").stdout
    _, acme, globex, timed_out = re.split(r"\n(?:acme|globex): ", output)
    assert re.search(r"\[c\w{8}\] title: Retention\n  Your backups are kept for 35 days", acme)
    assert "14 days" in globex
    assert "35 days" not in globex
    assert timed_out.startswith("fallback, reason timeout, ordered by first_stage")
    assert "'expired': 1, 'groups': 1, 'status': 1, 'tenant': 1" in timed_out
    assert not re.search("(7|14|60) days|lawsuit", acme + timed_out)


def test_four_kinds_of_scorer_in_one_report():
    report = Experiment.from_file(ROOT / "examples/scorers/experiment.toml").run()
    models = {each.name: each.revisions.model for each in report.variants[1:]}
    assert models == {
        "cross-encoder": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "late-interaction": "colbert-ir/colbertv2.0",
        "service": "minilm",
        "llm": "smollm2-135m",
    }
    assert not any(each.fallback_rate for each in report.variants)
