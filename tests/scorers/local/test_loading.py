"""Settings, files, revisions, and what loading does to the process."""

import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from safetensors.numpy import load_file, save_file

from listwise import CrossEncoder
from listwise.errors import MissingExtra, UsageError
from listwise.scorers.local.checkpoint import Checkpoint
from tests.scorers.local.samples import TEXTS, edit_json, logits

FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
RARE_FILES = ["chat_template.jinja", "modules.json"]


@pytest.fixture
def folder(minilm, tmp_path):
    """A copy of the default model."""
    (tmp_path / "model").mkdir()
    for name in FILES:
        shutil.copyfile(Checkpoint(minilm.main.name).find(name), tmp_path / "model" / name)
    return tmp_path / "model"


@pytest.fixture
def hub(folder, tmp_path):
    """A hub on loopback that serves `folder` as test/model. `paths` is what it was asked for."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.paths.append(self.path)
            path = folder / self.path.rpartition("/")[2]
            is_known = self.path.startswith("/test/model/resolve/")
            body = path.read_bytes() if is_known and path.is_file() else b""
            self.send_response(200 if body else 404)
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound" if is_known else "RepoNotFound")
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": "0",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


def run_python(program, **environment):
    ended = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": " "},
        {"model": 7},
        {"precision": "fp16"},
        {"keep": "tail"},
        {"max_tokens": 3},
        {"max_tokens": "512"},
        {"threads": 0},
        {"threads": True},
        {"device": "GPU 0"},
        {"device": "cuda", "precision": "int8"},
    ],
)
def test_a_bad_setting_is_refused_at_once_by_name(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        CrossEncoder(**settings)


def test_heavy_imports_wait_for_load_which_leaves_the_process_as_it_was(minilm):
    program = """
import logging, os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
before = dict(os.environ), logging.root.level, list(logging.root.handlers)
from listwise import CrossEncoder

heavy = {"huggingface_hub", "numpy", "onnxruntime", "tokenizers", "torch"}
encoder = CrossEncoder()
print(sorted(heavy & sys.modules.keys()))
encoder.load()
print(sorted(heavy - sys.modules.keys()))
print(before == (dict(os.environ), logging.root.level, logging.root.handlers))
"""
    assert run_python(program).splitlines() == ["[]", "['torch']", "True"]


def test_only_the_files_are_fetched_and_a_cached_model_needs_no_network(hub, folder):
    (folder / "tokenizer_config.json").unlink()
    program = "from listwise import CrossEncoder; print(CrossEncoder('test/model').revisions())"
    downloaded = run_python(program, **hub.environment)
    assert {path.rpartition("/")[2] for path in hub.paths} == {*FILES, *RARE_FILES}

    hub.paths.clear()
    assert run_python(program, **hub.environment) == downloaded
    assert hub.paths == []


def test_a_model_that_an_earlier_release_cached_still_loads_offline(hub, tmp_path):
    program = "from listwise import CrossEncoder; print(CrossEncoder('test/model').revisions())"
    downloaded = run_python(program, **hub.environment)
    shutil.rmtree(tmp_path / "cache/models--test--model/.no_exist")
    assert run_python(program, **hub.environment | {"HF_HUB_OFFLINE": "1"}) == downloaded


def test_an_unknown_hub_model_says_what_to_check(hub):
    program = """
from listwise import CrossEncoder
try:
    CrossEncoder("test/misspelt").load()
except ValueError as error:
    print(repr(error))
"""
    printed = run_python(program, **hub.environment)
    assert printed.startswith("UsageError")
    assert "test/misspelt" in printed
    assert "Check the name" in printed


def test_revisions_name_the_weights_and_no_path(minilm):
    weights = Checkpoint(minilm.main.name).find("model.safetensors").read_bytes()
    assert minilm.revisions().model_dump(exclude_defaults=True) == {
        "model": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "weights_digest": hashlib.sha256(weights).hexdigest()[:32],
        "precision": "fp32",
        "tokenizer": "cross-encoder/ms-marco-MiniLM-L6-v2",
        "context_tokens": 512,
        "context_source": "model",
        "settings": {"max_tokens": 512, "keep": "best_first"},
    }


def test_a_folder_is_only_read_and_is_named_as_typed(minilm, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    encoder = CrossEncoder("model", max_tokens=100)
    assert logits(encoder, TEXTS) == logits(minilm, TEXTS)
    assert sorted(path.name for path in folder.iterdir()) == sorted(FILES)
    revisions = encoder.revisions()
    assert (revisions.context_tokens, revisions.context_source) == (100, "user")
    assert str(folder.parent) not in revisions.model_dump_json()


def test_new_weights_in_the_same_folder_are_used_after_close(folder):
    encoder = CrossEncoder(folder)
    scores, digest = logits(encoder, TEXTS), encoder.revisions().weights_digest
    tensors = load_file(folder / "model.safetensors")
    tensors["classifier.bias"] += 1
    save_file(tensors, folder / "model.safetensors")
    assert logits(encoder, TEXTS) == scores

    encoder.close()
    assert logits(encoder, TEXTS) == pytest.approx([score + 1 for score in scores], abs=1e-4)
    assert encoder.revisions().weights_digest != digest


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"architectures": ["BertModel"]}, "no sequence classification head"),
        ({"id2label": {"0": "yes", "1": "no", "2": "maybe"}}, "3 labels"),
        ({"num_hidden_layers": 7}, "Cannot load"),
        ({"num_attention_heads": 7}, "Cannot load"),
    ],
)
def test_an_unusable_model_is_refused(folder, changes, complaint):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(UsageError, match=complaint):
        CrossEncoder(folder).load()


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_a_head_that_is_declared_but_not_stored_is_refused(tiny_model, family):
    model = tiny_model(family, head=False)
    edit_json(model / "config.json", architectures=[f"{family.title()}ForSequenceClassification"])
    with pytest.raises(UsageError, match="no sequence classification head"):
        CrossEncoder(model).load()


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
def test_a_damaged_file_is_refused(folder, name):
    os.truncate(folder / name, (folder / name).stat().st_size // 2)
    with pytest.raises(UsageError, match="download them again"):
        CrossEncoder(folder).load()


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("config.json", "no config"), ("tokenizer.json", "no tokenizer"), (FILES[3], "no weights")],
)
def test_a_missing_file_is_named(folder, name, complaint):
    if name == "model.safetensors":
        pytest.importorskip("sentence_transformers")
    (folder / name).unlink()
    with pytest.raises(UsageError, match=complaint):
        CrossEncoder(folder).load()


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(UsageError, match="not a folder"):
        CrossEncoder(tmp_path / "absent").load()


def test_more_tokens_than_the_model_reads(folder):
    with pytest.raises(UsageError, match="at most 512"):
        CrossEncoder(folder, max_tokens=513).load()


def test_int8_is_refused_where_it_is_not_available(folder):
    edit_json(folder / "config.json", model_type="electra")
    with pytest.raises(UsageError, match="use fp32"):
        CrossEncoder(folder, precision="int8").load()


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtra, match="the 'sentence-transformers' extra"):
        CrossEncoder(folder, device="cuda").load()


def test_a_device_that_is_not_there(folder):
    pytest.importorskip("sentence_transformers")
    with pytest.raises(UsageError, match="device='cuda:99'"):
        CrossEncoder(folder, device="cuda:99").load()


def test_a_models_own_code_is_never_run(folder):
    pytest.importorskip("sentence_transformers")
    (folder / "custom.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForSequenceClassification": "custom.Model"}
    edit_json(folder / "config.json", model_type="custom", auto_map=classes)
    with pytest.raises(UsageError, match="Cannot load"):
        CrossEncoder(folder).load()
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("chat_template.jinja", "{{ messages[0].content }}", "chat template"),
        (
            "tokenizer_config.json",
            '{"chat_template": "{{ messages[0].content }}"}',
            "chat template",
        ),
        ("modules.json", '[{}, {"type": "Dense", "path": "1"}]', "no sequence classification"),
        ("modules.json", '[{}, {"type": "Dense", "path": "../1"}]', "outside the model"),
    ],
)
def test_a_model_that_we_would_score_wrongly_is_refused(folder, name, content, complaint):
    if "template" in complaint:
        pytest.importorskip("sentence_transformers")
    (folder / name).write_text(content)
    with pytest.raises(UsageError, match=complaint):
        CrossEncoder(folder).load()


def test_a_decoder_that_would_read_query_and_passage_run_together_is_refused(tiny_model):
    model = tiny_model("qwen3", num_key_value_heads=4, head_dim=12)
    edit_json(model / "tokenizer.json", post_processor=None)
    edit_json(model / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    with pytest.raises(UsageError, match="chat template"):
        CrossEncoder(model).load()
