"""Follows each page of the manual from the top, as a new user would, in a copy of the examples.

Every LLM is the loopback stand-in. A block whose first line is `# NAME.toml` or `# NAME.py` is
saved under that name. `console` blocks need the reader's own data, so only their flags are checked.
"""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from listwise import Budget, Candidate, Item, Query, Result, Retries, Settings
from listwise.cli import app
from listwise.errors import CAUSES
from listwise.evaluation import Gate, Options
from tests.cli.test_prompts_and_doctor import finds_the_answer
from tests.support.helpers import ROOT
from tests.support.server import perfect
from tests.support.serving import free_port

PAGES = sorted(
    str(each.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "fixtures/*.md")
    for each in ROOT.glob(pattern)
)
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
FRAMEWORKS = ("langchain_classic", "llama_index.core", "haystack", "pyterrier")

# Installing is test_packaging's job, and a bare pytest is the run that we are in.
SHELL = 'set -e; pip() { :; }; pytest() { [ $# = 0 ] || command pytest "$@"; }\n'

# The reader's part: a synthetic grade in the first row.
FILL_IN_THE_SHEET = """
_sheet = _pathlib.Path("check.csv")
_sheet.write_bytes(_sheet.read_bytes().replace(b',"",', b',2,', 1))
"""


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


async def plausible(call):
    if "messages" not in call.body:
        return await perfect(call)
    if '"grade"' in call.prompt:  # by the words that the passage shares with the query
        query, passage = (
            set(e.lower().split()) for e in (call.prompt.split("\n")[0], *call.passages)
        )
        return json.dumps({"grade": min(3, len(query & passage))})
    return await finds_the_answer(call) if "boil" in call.prompt else call.perfect_answer()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if {"python", "sh"} & dict(blocks(page)).keys()]
)
def test_the_snippets_run(page, server, tmp_path):
    if page.endswith("frameworks.md"):
        for each in FRAMEWORKS:
            pytest.importorskip(each)
    for folder in ("examples", "fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    server.default = plausible
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OPENAI_API_KEY": "sk-stand-in",
        "OPENAI_BASE_URL": server.url,
        "NO_PROXY": "127.0.0.1",
        "HAYSTACK_TELEMETRY_ENABLED": "False",
    }
    # One program for the page, so that its blocks can build on each other.
    port, program = str(free_port()), ["import pathlib as _pathlib, subprocess as _subprocess"]
    for language, code in blocks(page):
        code = code.replace("http://127.0.0.1:8080/v1", server.url)
        if name := re.match(r"# ([\w-]+\.(toml|py))\n", code):
            program.append(f"_pathlib.Path({name[1]!r}).write_text({code!r})")
        elif language == "python":
            program.append(code)
        elif language == "sh":
            if "--from-sheet check.csv" in code:
                program.append(FILL_IN_THE_SHEET)
            script = SHELL + re.sub(r"(?<=port )8000|(?<=:)8000", port, code)
            program.append(f"_subprocess.run(['bash', '-c', {script!r}], check=True)")
    (tmp_path / "page.py").write_text("\n".join(program))

    with (tmp_path / "page.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "page.py"],
            cwd=tmp_path,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            code = process.wait(timeout=400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a server that the page started
    assert code == 0, (tmp_path / "page.log").read_text()[-3000:]


@pytest.mark.parametrize("page", PAGES)
def test_links_extras_flags_and_scripts_exist(page):
    text = (ROOT / page).read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = (ROOT / page).parent / target if target else ROOT / page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
    for extras in re.findall(r'"(?:\.|listwise-rerank)\[(.*?)\]', text):
        assert set(extras.split(",")) <= EXTRAS.keys()
    for script in re.findall(r"python (\S+\.py)", text):
        assert (ROOT / script).exists(), script
    assert "pip install listwise" not in text
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^\$ listwise (.*)", text.replace("\\\n", " "), re.MULTILINE):
        name, *words = shlex.split(line)
        known = {flag for each in commands[name].params for flag in each.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_the_readme_lists_every_page_and_the_manual_every_cause():
    readme, failures = (
        (ROOT / each).read_text() for each in ("README.md", "docs/reference/failures.md")
    )
    assert [page for page in PAGES if page.startswith("docs/") and page not in readme] == []
    assert tuple(re.findall(r"^\| `(\w+)` \|", failures, re.MULTILINE))[1:] == CAUSES


def test_the_reference_names_every_setting_and_field():
    pages = {
        name: (ROOT / f"docs/reference/{name}.md").read_text()
        for name in ("settings", "results", "evaluation")
    }
    for page, models in {
        "settings": [Settings, Retries, Budget],
        "results": [Result, Item, Query, Candidate],
        "evaluation": [Options, Gate],
    }.items():
        names = {name for each in models for name in each.model_fields} - {
            "given",
            "format",
            "gate",
        }
        assert {name for name in names if not re.search(rf"`{name}\b", pages[page])} == set()
