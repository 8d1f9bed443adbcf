"""The pytest plugin, as a team would use it: on a small application, against the stand-in."""

import json
import shutil
import subprocess

import pytest

from listwise import RerankAPI, Reranker
from listwise.transport import recording
from tests.support.helpers import ROOT, run_python
from tests.support.server import Server, error, scoring

HEAD = "import pytest\nfrom app import *\n"
APP = """
from listwise import LLM, RerankAPI, Reranker, Shortlist
URL, PASSAGES = {url!r}, ['low value=1', 'high \\x1b[2J value=2']
service = Reranker(RerankAPI('m', base_url=URL), cache=True)
def best(query, reranker=service):
    return reranker.rerank(query, PASSAGES).items[0].id
"""


class Project:
    def __init__(self, root, server):
        self.root = root
        self.write(app=APP.format(url=server.url))
        (root / "pytest.ini").write_text("[pytest]\nlistwise_replay = true\npythonpath = .\n")

    def write(self, **modules):
        for name, code in modules.items():
            (self.root / f"{name}.py").write_text(code if name == "app" else HEAD + code)

    def run(self, *flags, code=0, **environment):
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        ended = run_python("-m", "pytest", "-p", "listwise", *flags, cwd=self.root, env=environment)
        assert ended.returncode == code, ended.stdout + ended.stderr
        return ended.stdout + ended.stderr

    def files(self):
        return {each: each.read_bytes() for each in self.root.rglob("*.json")}

    def queries(self):
        calls = self.root.glob("listwise_fixtures/by-scorer/*/call-*.json")
        requests = (json.loads(each.read_text())["attempts"][0]["request"] for each in calls)
        return sorted(each["query"] for each in requests if "query" in each)


@pytest.fixture
def project(tmp_path, server):
    return Project(tmp_path, server)


def asking(*queries):
    return "".join(f"def test_{each}(): best({each!r})\n" for each in queries)


def test_the_plugin_imports_nothing_until_it_is_asked():
    code = "import sys, listwise.testing.plugin; print(*sorted(sys.modules))"
    loaded = [e for e in run_python("-c", code).stdout.split() if e.startswith(("listw", "pydan"))]
    assert loaded == ["listwise", "listwise.testing", "listwise.testing.plugin"]


def test_every_remote_scorer_replays_wherever_it_is_built(project, server):
    with Server(scoring(lambda value: 1 / value)) as contrary:
        project.write(
            conftest="assert best('at import') == '1'\n",
            test_app=f"""
import subprocess, sys
from concurrent.futures import ThreadPoolExecutor
class Mine(LLM): pass
@pytest.fixture(scope='session')
def staged():
    picker = Shortlist(2, RerankAPI('picker', base_url=URL))
    backup = LLM('openai/gpt-6-luna', base_url=URL, api_key_env='APP_KEY')
    return Reranker(Mine('m', base_url=URL, record='own'), shortlist=picker, backup=[backup])
def test_thread(staged):
    assert ThreadPoolExecutor().submit(best, 'q', staged).result() == '1'
def test_addresses():
    other = Reranker(RerankAPI('m', base_url={contrary.url!r}))
    assert (best('q'), best('q', other)) == ('1', '0')
def test_child():
    subprocess.run([sys.executable, '-c', 'from app import *; best("child")'], check=True)
""",
        )
        assert "Run pytest with --listwise-record" in project.run(code=4)
        assert not (server.calls or server.gets)
        project.run("--listwise-record", APP_KEY="key")
    recorded, traffic = project.files(), (len(server.calls), len(server.gets))
    assert "pruned: 0" in project.run("--listwise-prune")
    assert (project.files(), (len(server.calls), len(server.gets))) == (recorded, traffic)
    assert project.queries().count("child") == 1


@pytest.mark.parametrize("workers", [(), ("-p", "xdist", "-n", "2")])
def test_pruning_keeps_what_is_used_or_may_be(project, workers):
    if workers:
        pytest.importorskip("xdist")
    own = "def test_own(listwise_llm): best('q', Reranker(listwise_llm('m', base_url=URL)))\n"
    project.write(
        test_a=asking("cached", "edited", "kept"),
        test_b=asking("cached", "xfailed"),
        test_c=asking("unimportable"),
        test_gone=asking("gone") + own,
    )
    project.run("--listwise-record", *workers)
    folder = project.root / "listwise_fixtures"
    [scorer] = (folder / "by-scorer").iterdir()
    strangers = [scorer / "notes.json", scorer / f"call-{'0' * 32}.json.bak"]
    strangers.append(scorer / f"stage-{'0' * 32}.json")
    for each in strangers:
        each.write_text("{}")
    (project.root / "test_gone.py").unlink()
    project.write(
        test_a=asking("kept"),
        test_b="def test_cached(): pytest.skip()\ndef test_xfailed(): pytest.xfail()\n",
        test_c="pytest.importorskip('absent')\n",
    )
    project.run("--listwise-prune", *workers)
    assert project.queries() == ["cached", "kept", "unimportable", "xfailed"]
    assert all(each.exists() for each in strangers)
    assert not list(folder.rglob("test_gone*"))


def test_pruning_is_refused_after_a_partial_run(project):
    project.write(test_a=asking("one", "two"))
    project.run("--listwise-record")
    recorded = project.files()
    for flags, reason in [
        (["-k", "one"], "-k leaves"),
        (["test_a.py::test_one"], "were named"),
        (["-o", "listwise_replay=false"], "only with --listwise-replay"),
    ]:
        assert reason in project.run("--listwise-prune", *flags, code=1)
    for code, status, reason in [
        ("def test_stop(): assert False", 1, "did not pass"),
        ("def test_stop(): pytest.exit('', 0)", 1, "did not run"),
        ("import absent", 2, "could not be collected"),
    ]:
        project.write(test_0=code)
        assert reason in project.run("--listwise-prune", code=status)
    assert project.files() == recorded


def test_recording_afresh_shows_changes_and_loses_nothing(project, server, command):
    def git(*words):
        author = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
        subprocess.run(["git", *author, *words], cwd=project.root, check=True, capture_output=True)

    project.write(test_a=asking("sky"))
    project.run("--listwise-record")
    recorded, folder = project.files(), project.root / "listwise_fixtures"
    for words in (["init"], ["add", "."], ["commit", "-m", "Record"]):
        git(*words)

    server.default = error(401)
    assert "gave no answer (auth)" in project.run("--listwise-record-afresh", code=1)
    server.default = scoring(lambda value: 1 / value)
    project.write(test_b="def test_b(): assert False")
    assert "did not pass" in project.run("--listwise-record-afresh", code=1)
    assert project.files() == recorded

    old = shutil.copytree(folder, project.root / "old")
    project.write(test_b="")
    views = [project.run("--listwise-record-afresh")]
    views += [command("fixtures", folder, "--against", each).out for each in (old, "HEAD")]
    for view in views:
        assert "\x1b" not in view
        assert (
            "test_a.py::test_sky changed: sky rank before after "
            "1 [1] high [2J value=2 [0] low value=1"
        ) in " ".join(view.split())
    project.write(test_a="def test_sky(): assert best('sky') == '0'")
    project.run()
    listing = command("fixtures", folder).out
    assert "1 call, 1 endpoint" in listing and "sky -> [0] low value=1" in listing
    assert "neither a folder nor" in command("fixtures", folder, "--against", "nowhere").err


def test_listwise_llm_keeps_two_addresses_apart(project, server):
    with Server('{"ranking": [1, 2]}') as contrary:
        project.write(
            test_a=f"def test_a(listwise_llm):\n  both = URL, {contrary.url!r}\n"
            "  assert [best('q', Reranker(listwise_llm('m', base_url=e))) for e in both] == "
            "['1', '0']"
        )
        project.run("--listwise-record")
    project.run()


def test_a_module_folder_of_format_1_replays_and_is_pruned(project):
    folder = shutil.copytree(ROOT / "fixtures/smollm2", project.root / "listwise_fixtures/test_a")
    request = json.loads((ROOT / "fixtures/twelve.jsonl").read_text())
    project.write(
        test_a="def test_a(listwise_llm):\n"
        "  llm = listwise_llm('smollm2-135m', base_url=URL)\n"
        f"  assert Reranker(llm).rerank({request['query']!r}, {request['candidates']!r}).calls"
    )
    for kind in ("learned", "request", "stage"):
        (folder / f"{kind}-{'0' * 32}.json").write_text(json.dumps({"format": 2, "kind": kind}))
    project.run("--listwise-prune")
    assert sorted(each.name.split("-")[0] for each in folder.iterdir()) == ["call", "endpoint"]
    project.run()


def test_the_endpoint_file_is_read_once_until_it_changes(server, tmp_path, monkeypatch):
    Reranker(RerankAPI("m", base_url=server.url, record=tmp_path)).rerank("q", ["a", "b"])
    [endpoint], read, read_json = tmp_path.glob("endpoint-*"), [], recording.read_json
    monkeypatch.setattr(recording, "read_json", lambda path: read.append(path) or read_json(path))
    reranker = Reranker(RerankAPI("m", base_url=server.url, replay=tmp_path))
    for expected in (1, 2):
        endpoint.write_text(endpoint.read_text() + "\n")
        for _ in range(3):
            reranker.rerank("q", ["a", "b"])
        assert read.count(endpoint) == expected


@pytest.mark.parametrize("scope", ["import", "class", "module", "package", "session"])
def test_pruning_keeps_what_an_ignored_module_shares(project, scope):
    (project.root / "slow").mkdir()
    (project.root / "slow/__init__.py").touch()
    shared = f"@pytest.fixture(scope={scope!r})\ndef first(): return best('shared')\n"
    ignored = "class TestIt:\n    def test_it(self, first): pass\n"
    if scope == "import":
        shared, ignored = "", "best('shared')\ndef test_it(): pass\n"
    project.write(test_a=asking("kept"), **{"slow/conftest": shared, "slow/test_b": ignored})
    project.run("--listwise-record")
    recorded = project.files()
    project.write(conftest="collect_ignore = ['slow']\n")
    project.run("--listwise-prune")
    assert project.files() == recorded
    (project.root / "slow/test_b.py").unlink()
    project.run("--listwise-prune")
    assert project.queries() == ["kept"]
