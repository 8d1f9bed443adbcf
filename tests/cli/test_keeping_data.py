"""No command loses a file: not to itself, to another run, or to a full disk."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest

from listwise.files.results import read_results
from listwise.storage import PROMPTS
from tests.cli.test_rerank import write_requests
from tests.evaluation.samples import experiment_file, lines, write_lines
from tests.support.helpers import eventually, run_python
from tests.support.server import perfect, silence


@pytest.fixture
def flags(server):
    return ["--model", "stand-in", "--base-url", server.url]


@pytest.mark.parametrize("way", ["redirected", "piped"])
def test_standard_input_is_not_overwritten(flags, tmp_path, way):
    path = write_requests(tmp_path / "in", 3)
    before = path.read_text()
    with path.open() as file:
        source = {"stdin": file} if way == "redirected" else {"input": before}
        ran = run_python(
            "-m", "listwise", "rerank", "-", "-o", path, "--overwrite", *flags, **source
        )
    assert (ran.returncode, path.read_text()) == (2, before)
    assert "somewhere else" in ran.stderr


@pytest.mark.parametrize("victim", ["settings.toml", "prompt.toml", "judged.jsonl"])
@pytest.mark.parametrize("name", ["rerank", "eval", "calibrate"])
def test_no_output_replaces_a_file_that_the_command_reads(command, flags, tmp_path, name, victim):
    (tmp_path / "prompt.toml").write_bytes((PROMPTS / "score/1.toml").read_bytes())
    (tmp_path / "settings.toml").write_text('prompt = "prompt.toml"')
    data = write_lines(tmp_path / "judged.jsonl", lines(12))
    (link := tmp_path / "link").symlink_to(victim)
    before = link.read_text()
    output = ["--json" if name == "eval" else "-o", link, "--overwrite"]
    ran = command(name, data, *flags, "--settings", tmp_path / "settings.toml", *output)
    assert (ran.code, link.read_text()) == (2, before)
    assert "one of the inputs" in ran.err


def test_an_experiments_report_does_not_replace_a_variants_prompt(command, server, tmp_path):
    (prompt := tmp_path / "prompt.toml").write_bytes((PROMPTS / "rank/1.toml").read_bytes())
    file = experiment_file(tmp_path, server, '[variants.a]\nprompt = "prompt.toml"')
    assert "one of the inputs" in command("experiment", file, "--html", prompt, "--overwrite").err


def test_a_fixture_is_not_replaced(command, flags, tmp_path):
    arguments = ["rerank", write_requests(tmp_path / "in", 1), *flags, "--record", tmp_path]
    command(*arguments)
    [fixture] = tmp_path.glob("call-*")
    assert "part of a recording" in command(*arguments, "-o", fixture, "--overwrite").err


def test_a_calibration_can_replace_the_one_that_the_settings_name(command, flags, tmp_path):
    data = write_lines(tmp_path / "judged.jsonl", lines(12))
    calibrate = ["calibrate", data, *flags, "--prompt", "score@1", "-o", tmp_path / "t.json"]
    (settings := tmp_path / "s.toml").write_text('policies = [{kind="threshold", file="t.json"}]')
    assert command(*calibrate).code == 0
    assert command(*calibrate, "--settings", settings, "--overwrite").code == 0


@pytest.mark.parametrize("flag", [[], ["--resume"], ["--overwrite"]])
def test_a_second_run_on_one_output_is_refused(command, server, flags, tmp_path, flag):
    requests, output = write_requests(tmp_path / "in", 3), tmp_path / "out"
    server.script.extend([perfect] * bool(flag) + [silence])
    arguments = ["rerank", str(requests), *flags, "-o", str(output), "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "listwise", *arguments]) as first:
        assert eventually(lambda: len(server.calls) == 1 + bool(flag), 60)
        second = command(*arguments, *flag)
        first.kill()
    assert second.code == 2
    assert "Another run is writing" in second.err
    assert command(*arguments, "--resume").code == 0
    assert [each.query_id for each in read_results(output)] == ["0", "1", "2"]


def test_a_run_that_fails_before_its_first_result_leaves_no_file(command, flags, tmp_path):
    assert command("rerank", tmp_path / "missing", *flags, "-o", tmp_path / "out").code == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["rerank"], ["eval"], ["eval", "--json", "-"]])
def test_a_full_disk_behind_standard_output_is_a_message(flags, tmp_path, arguments):
    data = write_lines(tmp_path / "judged.jsonl", lines(2))
    with Path("/dev/full").open("w") as full:
        streams = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        ran = run_python("-m", "listwise", *arguments, data, *flags, **streams)
    assert ran.returncode == 2
    assert ran.stderr.endswith("No space left on device\n")
    assert "Traceback" not in ran.stderr


def test_a_full_disk_keeps_the_old_file_and_leaves_no_draft(command, flags, tmp_path, monkeypatch):
    data = write_lines(tmp_path / "judged.jsonl", lines(2))
    (report := tmp_path / "report.json").write_text("old")

    def fill_up(path, text, **_):
        path.write_bytes(text[:10].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_up)
    ran = command("eval", data, *flags, "--json", report, "--overwrite")
    assert (ran.code, report.read_text()) == (2, "old")
    assert "nDCG@10" in ran.out
    assert sorted(tmp_path.iterdir()) == [data, report]
