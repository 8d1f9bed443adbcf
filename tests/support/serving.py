"""Runs `listwise serve` as an operator would."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.support.helpers import eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(*flags, env=None):
    port = free_port()
    command = [sys.executable, "-m", "listwise", "serve", "--port", port, *flags]
    with subprocess.Popen(
        list(map(str, command)), env=os.environ | (env or {}), stderr=subprocess.DEVNULL
    ) as process:
        try:
            assert eventually(lambda: is_listening(port) or process.poll() is not None, 120)
            assert process.poll() is None
            process.url = f"http://127.0.0.1:{port}"
            yield process
        finally:
            process.terminate()
