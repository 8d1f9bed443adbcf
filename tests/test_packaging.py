import os
import zipfile

import pytest
from hatchling.build import build_wheel

from tests.support.helpers import ROOT, SAMPLE, run_python


def test_the_wheel_works_away_from_the_checkout(server, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(os.fspath(tmp_path))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert (tmp_path / "site/listwise/py.typed").exists()
    away = {"cwd": tmp_path / "site"}  # first on the path, and with no prompts/ beside the package
    assert (
        str(tmp_path)
        in run_python("-c", "import listwise; print(listwise.__file__)", **away).stdout
    )
    ran = run_python(
        "-m", "listwise", "rerank", SAMPLE, "--model", "m", "--base-url", server.url, **away
    )
    assert (ran.returncode, ran.stdout.count("\n")) == (0, 3)


@pytest.mark.parametrize(
    ("missing", "arguments", "extra"),
    [("fastapi", ["serve"], "serve"), ("ir_measures", ["eval", "examples/judged.jsonl"], "eval")],
)
def test_a_missing_extra_names_its_install_command(missing, arguments, extra):
    program = f"import sys; sys.modules['{missing}'] = None; from listwise.cli import main; main()"
    ran = run_python("-c", program, *arguments, cwd=ROOT)
    assert ran.returncode == 2
    assert f"the '{extra}' extra" in ran.stderr
    assert f'pip install "{missing.replace("_", "-")}>=' in ran.stderr
