"""The hub's real client, against a stand-in on loopback."""

import errno
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download

from listwise import UsageError
from listwise.scorers.local.checkpoint import Checkpoint


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        for name, value in (self.server.headers | {"Content-Length": "2"}).items():
            self.send_header(name, value)
        self.end_headers()

    do_CONNECT = do_HEAD

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    def point_at(url):
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client waits between its retries
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, server.headers = 200, {"X-Repo-Commit": "c" * 40, "ETag": "e" * 40}
        server.address, server.point_at = f"127.0.0.1:{server.server_port}", point_at
        point_at(f"http://{server.address}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        huggingface_hub.close_session()
        yield server
        huggingface_hub.close_session()
        server.shutdown()


def message(name="test/model"):
    with pytest.raises(UsageError) as raised:
        Checkpoint(name)
    return str(raised.value)


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "GatedRepo", "is gated"),
        (401, "RepoNotFound", "no such model"),
        (404, "RevisionNotFound", "no such revision"),
        (403, "", "access was refused (403)"),
        (429, "", "rate limit"),
        (503, "", "status 503"),
        (200, "", "is not the hub"),
    ],
)
def test_the_hubs_answer(hub, status, code, cause):
    hub.status, hub.headers = status, {"X-Error-Code": code}
    assert cause in message()


def test_a_cache_that_cannot_be_written(hub, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert f"{tmp_path / 'cache'}, is not writable" in message()


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "is full"),
        (RuntimeError(f"I/O error: No space left (os error {errno.ENOSPC})"), "is full"),
        (PermissionError(errno.EACCES, "Permission denied", "blob"), "is not writable"),
        (ssl.SSLCertVerificationError(1, "self-signed certificate"), "SSL_CERT_FILE"),
        (KeyError("secret"), "failed with KeyError. Try"),
    ],
)
def test_a_synthetic_failure_in_mid_download(hub, monkeypatch, error, cause):
    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(file_download, "http_get", fail)
    assert cause in message()


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [("socks5", "pip install socksio"), ("socks", "must start with"), ("http", "proxy refused")],
)
def test_a_proxy_is_named_and_its_password_is_not(hub, monkeypatch, scheme, cause):
    if scheme == "socks5" and find_spec("socksio"):
        pytest.skip("socksio is installed")
    hub.status = 407
    hub.point_at(f"https://{hub.address}")
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:secret@{hub.address}")
    said = message()
    assert cause in said
    assert "secret" not in said


def test_a_server_that_speaks_no_tls(hub):
    hub.point_at(f"https://{hub.address}")
    assert "TLS connection failed" in message()


def test_no_connection(hub):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub.point_at(f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "Check the network" in message()


def test_offline_mode(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "offline mode is on" in message()


def test_a_name_that_no_model_can_have(hub):
    assert "OWNER/MODEL" in message("a/b/c")
