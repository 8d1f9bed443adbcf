import json
import os
import pty
import select
import subprocess
import sys

import pytest

from listwise.files.results import read_results
from tests.support.helpers import SAMPLE, eventually, run_python
from tests.support.server import after, error, perfect, silence


@pytest.fixture
def flags(server):
    return ["--model", "stand-in", "--base-url", server.url]


def write_requests(path, count):
    requests = [
        {"id": n, "query": f"q{n}", "candidates": ["value=1", "value=2"]} for n in range(count)
    ]
    path.write_text("".join(json.dumps(each) + "\n" for each in requests))
    return path


def query_ids(text):
    return [json.loads(line)["query_id"] for line in text.splitlines()]


def test_the_sample_runs_on_the_cross_encoder_and_shows_its_point(command):
    ran = command("rerank", SAMPLE, "--top-n", 1)
    best = [json.loads(line)["items"][0]["id"] for line in ran.out.splitlines()]
    assert (ran.code, best) == (0, ["refund-never", "error-429", "backup-team"])


def test_results_come_in_input_order_from_standard_input(server, flags, tmp_path):
    server.script.append(after(0.3))
    text = write_requests(tmp_path / "in", 40).read_text()
    ran = run_python("-m", "listwise", "rerank", "-", *flags, input=text)
    assert (ran.returncode, ran.stderr) == (0, "40 of 40 reranked.\n")
    assert query_ids(ran.stdout) == [str(n) for n in range(40)]


def test_a_querys_deadline_starts_with_its_turn(command, server, flags, tmp_path):
    server.default = after(0.15)
    requests = write_requests(tmp_path / "in", 10)
    assert command("rerank", requests, *flags, "--max-concurrency", 1, "--deadline", 1).code == 0


@pytest.mark.parametrize(("policy", "written"), [("first_stage", 3), ("raise", 1)])
def test_a_fallback_exits_with_3(command, server, flags, policy, written):
    server.script.extend([perfect, error(400)])
    ran = command("rerank", SAMPLE, *flags, "--concurrency", 1, "--on-failure", policy)
    assert (ran.code, len(query_ids(ran.out))) == (3, written)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "missing.jsonl: No such file"),
        ([SAMPLE, "--base-url", "http://127.0.0.1/v1"], "name a model"),
        ([SAMPLE, "--model", "openai/gpt-4o-mini"], "OPENAI_API_KEY"),
        ([SAMPLE, "--schedule", "fast"], "sliding, dealt, consensus"),
        ([SAMPLE, "--depth", 0], "depth"),
        ([SAMPLE, "--resume"], "-o"),
        ([SAMPLE, "-o", "no/such/folder"], "Cannot write"),
    ],
)
def test_bad_settings_exit_with_2_and_a_message(command, arguments, message):
    ran = command("rerank", *arguments)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


@pytest.mark.parametrize(
    "line", ["{oops", '{"query": "q", "candidates": [{"text": "", "tenant": 1}]}']
)
def test_a_bad_line_is_named_and_the_work_before_it_is_kept(command, flags, tmp_path, line):
    requests = write_requests(tmp_path / "in", 3)
    requests.write_text(f"{requests.read_text()}\n{line}\n")
    ran = command("rerank", requests, *flags)
    assert (ran.code, query_ids(ran.out)) == (2, ["0", "1", "2"])
    assert ran.err.startswith(f"error: {requests}:5: ")


def test_a_killed_run_resumes_from_its_output(command, server, flags, tmp_path):
    requests, output = write_requests(tmp_path / "in", 6), tmp_path / "out"
    server.script.extend([perfect] * 3 + [silence])
    arguments = ["rerank", str(requests), *flags, "-o", str(output), "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "listwise", *arguments]) as process:
        assert eventually(lambda: output.exists() and output.read_text().count("\n") == 3, 60)
        assert eventually(lambda: len(server.calls) == 4)
        process.kill()
    finished = output.read_text()
    output.write_text(finished + finished[:50])

    assert "--resume" in command(*arguments).err
    assert "other input or settings" in command(*arguments, "--resume", "--prompt", "score@1").err
    assert command(*arguments, "--resume").code == 0
    assert output.read_text().startswith(finished)
    assert [each.query_id for each in read_results(output)] == list("012345")
    assert len(server.calls) == 4 + 3


def test_finished_work_is_not_overwritten_by_accident(command, flags, tmp_path):
    requests, output = write_requests(tmp_path / "in", 2), tmp_path / "out"
    output.write_text("notes with no line end")
    for arguments in (
        [requests, "-o", output],
        [requests, "-o", output, "--resume"],
        [tmp_path / "missing", "-o", output, "--overwrite"],
        [output, "-o", output, "--overwrite"],
    ):
        assert command("rerank", *arguments, *flags).code == 2
        assert output.read_text() == "notes with no line end"
    assert command("rerank", requests, "-o", output, "--overwrite", *flags).code == 0
    assert query_ids(output.read_text()) == ["0", "1"]


def test_a_terminal_gets_a_table_in_which_text_stays_text(flags, tmp_path):
    hostile = "[red]x[/red] \x1b]0;title\x07 :smile: \ud800"
    request = {"query": hostile, "candidates": [{"id": "[/b]\x1b[2J", "text": hostile}, "value=9"]}
    (path := tmp_path / "in").write_text(json.dumps(request))
    ours, theirs = pty.openpty()
    streams = {
        "capture_output": False,
        "stdout": theirs,
        "env": {"COLUMNS": "120", "TERM": "xterm"},
    }
    assert run_python("-m", "listwise", "rerank", path, *flags, **streams).returncode == 0
    screen = os.read(ours, 100_000).decode()
    assert screen.count("[red]x[/red] ]0;title :smile:") == 2
    assert "\x1b]" not in screen
    assert "\x1b[2J" not in screen
    assert screen.index("↑ 1") < screen.index("value=9") < screen.index("↓ 2")


def test_resuming_refuses_changed_text_or_settings_but_not_a_longer_deadline(
    command, flags, tmp_path
):
    requests = write_requests(tmp_path / "in", 2)
    arguments = ["rerank", requests, *flags, "-o", tmp_path / "out"]
    command(*arguments)
    assert command(*arguments, "--resume", "--deadline", 99).code == 0
    assert command(*arguments, "--resume", "--depth", 50).code == 2
    requests.write_text(requests.read_text().replace("value=1", "value=3"))
    assert command(*arguments, "--resume").code == 2


def test_a_program_can_write_a_line_and_wait_for_its_answer(flags):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    arguments = [sys.executable, "-m", "listwise", "rerank", "-", *flags]
    with subprocess.Popen(arguments, text=True, **pipes) as process:
        print('{"id": 1, "query": "q", "candidates": ["a", "b"]}', file=process.stdin, flush=True)
        assert select.select([process.stdout], [], [], 60)[0]
        assert query_ids(process.stdout.readline()) == ["1"]
        print(
            '{"query": "q", "candidates": [{"text": "", "tenant": 1}]}',
            file=process.stdin,
            flush=True,
        )
        assert process.wait(60) == 2  # with standard input still open
