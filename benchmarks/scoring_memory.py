"""Peak memory of scoring one synthetic run, beside ir_measures' own command."""

import argparse
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

DEPTH, DOCUMENTS = 1000, 8_841_823  # the shape of a run on MS MARCO's passages
MEASURES = {"nDCG@10": "nDCG@10", "MRR": "RR", "P@10": "P@10"}


def write_collection(qrels, run, queries):
    draw = random.Random(0)
    with qrels.open("w") as grades, run.open("w") as rows:
        for query in range(queries):
            found = draw.sample(range(DOCUMENTS), DEPTH)
            grades.write(f"q{query} 0 {draw.choice(found[:30])} 1\n")
            for rank, doc_id in enumerate(found, 1):
                rows.write(f"q{query} Q0 {doc_id} {rank} {30 - rank / 50:.4f} bm25\n")


def peak_and_output(*arguments):
    with subprocess.Popen([sys.executable, "-m", *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output.decode()


def peaks(queries):
    """Ours and theirs, once both have given the same figures."""
    with TemporaryDirectory() as folder:
        qrels, run = Path(folder, "qrels.txt"), Path(folder, "bm25.run")
        write_collection(qrels, run, queries)
        files = ["--qrels", qrels, "--run", run]
        ours, report = peak_and_output("listwise", "eval", *files, "--json", "-")
        theirs, table = peak_and_output("ir_measures", qrels, run, *MEASURES.values())
    figures = json.loads(report)["variants"][0]["measures"]
    if {MEASURES[m]: f"{figures[m]:.4f}" for m in MEASURES} != dict(
        line.split() for line in table.splitlines()
    ):
        sys.exit(f"The figures differ: {figures}\n{table}")
    return ours, theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=500)
    queries = parser.parse_args().queries
    # What a run of one query takes is the cost of starting, which does not grow with the run.
    start, peak = peaks(1), peaks(queries + 1)
    per_row = [(high - low) / (queries * DEPTH) for low, high in zip(start, peak, strict=True)]
    for name, low, each in zip(("listwise", "ir_measures"), start, per_row, strict=True):
        print(f"{name}: {low / 1e6:.0f} MB to start, then {each:.0f} bytes a row")
    print(f"ratio for each row: {per_row[0] / per_row[1]:.2f}")
