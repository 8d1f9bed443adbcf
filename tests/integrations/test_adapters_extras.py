import sys
from importlib import import_module
from importlib.util import find_spec

import pytest

from listwise.errors import MissingExtra
from tests.support.helpers import ROOT, run_python

PACKAGES = {
    "langchain": "langchain_core",
    "llamaindex": "llama_index",
    "haystack": "haystack",
    "pyterrier": "pyterrier",
}


@pytest.mark.parametrize("extra", PACKAGES)
def test_the_example_runs(extra):
    if not find_spec(PACKAGES[extra]):
        pytest.skip(f"the {extra} extra is not installed")
    ran = run_python(ROOT / "examples" / f"with_{extra}.py")
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("reranked\nlifetime ")
    assert "rival" not in ran.stdout


@pytest.mark.parametrize("extra", PACKAGES)
def test_a_missing_extra_names_its_install_command(extra, monkeypatch):
    package, adapter = PACKAGES[extra], f"listwise.integrations.{extra}"
    for name in [package, *(each for each in sys.modules if each.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, adapter, raising=False)
    with pytest.raises(
        MissingExtra, match=f"the '{extra}' extra .* Run: pip install \"{extra[:5]}"
    ):
        import_module(adapter)
