"""A batch stops when going on is useless, and `--resume` makes good what it lacks."""

import subprocess
import sys

import pytest

from listwise.files import read_results
from tests.cli.test_rerank import write_requests
from tests.support.helpers import eventually
from tests.support.server import error, perfect, silence

REFUSED = error(400)


@pytest.fixture
def run(server, tmp_path):
    requests, output = write_requests(tmp_path / "in", 6), tmp_path / "out"
    flags = ["--model", "m", "--base-url", server.url, "--concurrency", "1"]
    return ["rerank", str(requests), "-o", str(output), *flags], output


def statuses(output):
    results = list(read_results(output))
    assert [each.query_id for each in results] == list("012345")[: len(results)]
    return "".join(each.status[0] for each in results)


@pytest.mark.parametrize("fault", [error(401), error(429, type="insufficient_quota")])
def test_a_rejected_key_or_a_spent_quota_stops_the_run(command, server, run, fault):
    arguments, output = run
    server.script.extend([perfect] * 2)
    server.default = fault
    stopped = command(*arguments)
    assert (stopped.code, statuses(output), "--resume" in stopped.err) == (3, "rr", True)
    server.default = perfect
    assert (command(*arguments, "--resume").code, statuses(output)) == (0, "rrrrrr")


def test_fallbacks_are_tried_again_in_their_places(command, server, run):
    arguments, output = run
    server.script.extend([perfect, REFUSED, perfect, REFUSED, REFUSED])
    assert (command(*arguments).code, statuses(output)) == (3, "rfrffr")
    output.chmod(0o600)
    before = output.read_text().splitlines()
    server.script.extend([perfect, REFUSED])
    resumed = command(*arguments, "--resume")
    assert (resumed.code, statuses(output), len(server.calls)) == (3, "rrrfrr", 9)
    assert "5 of 6 reranked" in resumed.err
    assert output.read_text().splitlines()[2:4] == before[2:4]
    assert (output.stat().st_mode & 0o777, len(list(output.parent.iterdir()))) == (0o600, 2)


@pytest.mark.parametrize("then", ["--resume", "--overwrite"])
def test_a_kill_among_the_retries_loses_nothing(command, server, run, then):
    arguments, output = run
    server.script.extend([REFUSED] * 3)
    command(*arguments)
    before, journal = output.read_text(), output.with_name("out.retries")
    server.script.extend([perfect, silence])
    with subprocess.Popen([sys.executable, "-m", "listwise", *arguments, "--resume"]) as process:
        assert eventually(lambda: len(server.calls) == 8 and journal.exists(), 60)
        assert eventually(lambda: journal.read_text().endswith("\n"))
        process.kill()
    assert output.read_text() == before
    assert (command(*arguments, then).code, statuses(output)) == (0, "rrrrrr")
    assert (len(server.calls), journal.exists()) == (8 + (2 if then == "--resume" else 6), False)


def test_equal_lines_keep_the_best_result_that_either_got(command, server, run, tmp_path):
    arguments, output = run
    (tmp_path / "in").write_text((tmp_path / "in").read_text().splitlines(keepends=True)[0] * 2)
    server.script.extend([REFUSED, REFUSED, perfect, REFUSED])
    command(*arguments)
    command(*arguments, "--resume", "--backup", "cross-encoder")
    assert [each.status for each in read_results(output)] == ["reranked"] * 2
