import json
import tomllib

from listwise import Settings
from listwise.scorers.llm.prompts import load_prompt
from tests.scorers.llm.test_providers import LLAMA_CPP
from tests.support.helpers import SAMPLE
from tests.support.server import answer, error


def test_a_shown_prompt_can_be_saved_edited_and_compared(command, tmp_path):
    assert "rank@1" in command("prompts").out
    (mine := tmp_path / "mine.toml").write_text(command("prompts", "show", "rank@1").out)
    assert load_prompt(mine) == load_prompt("rank@1")
    mine.write_text(mine.read_text().replace("Passages:", "[bold]Results:"))
    assert "-Passages:\n+[bold]Results:\n" in command("prompts", "diff", "rank@1", mine).out


def test_render_prints_exactly_what_is_sent(command, server):
    server.routes = LLAMA_CPP
    flags = ["--model", "m", "--base-url", server.url, "--window", 4]
    rendered = json.loads(command("prompts", "render", SAMPLE, "--json", *flags).out)
    command("rerank", SAMPLE, *flags)
    assert rendered == server.calls[0].body
    assert server.calls[0].prompt in command("prompts", "render", SAMPLE, "--window", 4).out


async def finds_the_answer(call):
    labels = range(1, len(call.passages) + 1)
    return json.dumps(
        {"ranking": sorted(labels, key=lambda n: "boils" not in call.passages[n - 1])}
    )


def doctor(command, server, *flags):
    ran = command("doctor", "--model", "m", "--base-url", server.url, *flags)
    table, _, settings = ran.out.partition("# Save as")
    ran.table, ran.settings = " ".join(table.split()), tomllib.loads(f"#{settings}")
    return ran


def test_doctor_prints_settings_that_work(command, server):
    server.routes, server.default = LLAMA_CPP, finds_the_answer
    ran = doctor(command, server)
    assert (ran.code, len(server.calls)) == (0, 4)
    settings = Settings.from_table(ran.settings)
    assert (settings.context_tokens, settings.window, settings.base_url) == (3000, 10, server.url)


def test_doctor_notices_a_model_that_repeats_the_order_shown(command, server):
    ran = doctor(command, server)
    assert ran.code == 3
    assert "missed an obvious answer placed in the middle and last" in ran.table


def test_doctor_finds_the_context_of_a_server_that_cuts_silently(command, server):
    server.script.extend([finds_the_answer] * 3)
    server.default = answer(prompt_tokens=2050)
    ran = doctor(command, server, "--context-tokens", 32000)
    assert (ran.code, ran.settings["context_tokens"]) == (3, 2050)


def test_doctor_shows_the_servers_words_without_the_key(command, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-SECRET-0123")
    server.default = error(404, "No model m for sk-SECRET-0123")
    ran = doctor(command, server, "--api-key-env", "MY_KEY")
    assert (ran.code, len(server.calls)) == (3, 1)
    assert "No model m for [key]" in ran.table
