import re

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
