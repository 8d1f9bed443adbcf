"""100,000 queries piped through `listwise rerank`, watching its memory."""

import argparse
import json
import subprocess
import sys
import threading
import time

import psutil
from loopback import model, shuffled_request

CANDIDATES = 5


def feed(pipe, count):
    with pipe:
        for number in range(count):
            pipe.write(json.dumps(shuffled_request(number, CANDIDATES, words=20)[0]) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100_000)
    count = parser.parse_args().queries
    with model() as root:
        command = [
            sys.executable,
            "-m",
            "listwise",
            "rerank",
            "-",
            "--model",
            "m",
            "--base-url",
            f"{root}/v1",
        ]
        started, right = time.perf_counter(), 0
        with psutil.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            threading.Thread(target=feed, args=(process.stdin, count)).start()
            for number, line in enumerate(process.stdout):
                got = [item["id"] for item in json.loads(line)["items"]]
                right += got == shuffled_request(number, CANDIDATES)[1]
                if number % (count // 10) == count // 100:
                    print(f"after {number}: {process.memory_info().rss / 1e6:.0f} MB", flush=True)
    print(f"{right} of {count} right and in order, in {time.perf_counter() - started:.0f} s")
    sys.exit(right != count)
