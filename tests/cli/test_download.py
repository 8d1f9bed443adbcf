"""Downloading ahead of time, from a stand-in for the hub that serves this machine's cache."""

import httpx
import pytest
from aiohttp import web
from huggingface_hub import try_to_load_from_cache

from listwise import CrossEncoder
from listwise.errors import MissingExtra, needs_extra
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL
from tests.support.helpers import run_python
from tests.support.serving import serving

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


@pytest.fixture
def hub(server):
    CrossEncoder().download()
    for model in (ENGLISH_MODEL, MULTILINGUAL_MODEL):
        for name in FILES:
            path = try_to_load_from_cache(model, name)
            commit = path.split("/")[-2]

            async def serve(call, path=path, commit=commit):
                return web.FileResponse(path, headers={"x-repo-commit": commit})

            server.routes |= {f"/{model}/resolve/{at}/{name}": serve for at in ("main", commit)}
    return server


def test_after_a_download_the_service_needs_no_network(hub, tmp_path):
    (settings := tmp_path / "s.toml").write_text('backup = "openai/needs-a-key"')
    env = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": hub.root, "NO_PROXY": "127.0.0.1"}
    ran = run_python("-m", "listwise", "download", "--settings", settings, env=env)
    assert ran.stdout == f"Ready: {ENGLISH_MODEL}\nReady: {MULTILINGUAL_MODEL}\n", ran.stderr
    assert hub.gets

    hub.routes, hub.gets = {}, []
    with serving(env=env) as service:
        for query, model in [
            ("why is it blue?", ENGLISH_MODEL),
            ("почему небо синее?", MULTILINGUAL_MODEL),
        ]:
            body = {"query": query, "documents": ["Cats purr.", query]}
            reply = httpx.post(
                f"{service.url}/v2/rerank", json=body, timeout=90, trust_env=False
            ).json()
            assert (reply["status"], reply["model"]) == ("reranked", model)
    assert not hub.gets


def test_the_version(command):
    ran = command("--version")
    assert (ran.code, ran.out) == (0, "listwise 0.1.0\n")


def test_a_missing_extra_can_be_installed_without_a_clone():
    with (
        pytest.raises(MissingExtra, match=r'pip install "ir-measures>=.*" "scipy>=[\d.]+"$'),
        needs_extra("eval"),
    ):
        raise ModuleNotFoundError(name="scipy")
