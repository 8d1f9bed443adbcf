"""Fine-tunes the default cross-encoder on an export, and measures it on the held-out queries.

    pip install "sentence-transformers[train]"  # beside listwise's eval extra
    python examples/fine_tune.py DATA OUTPUT

DATA is a judged collection's folder, such as SciFact's, or a file of judged requests. The sizes
below suit a laptop's CPU. With a GPU, raise them.
"""

import argparse
from pathlib import Path

import datasets
from sentence_transformers import cross_encoder as st
from sentence_transformers.cross_encoder.losses import LambdaLoss

from listwise import CrossEncoder, Reranker
from listwise.evaluation import Dataset, Options, evaluate
from listwise.evaluation.training import Export, ExportOptions

BASE = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEPTH, NEGATIVES, MAX_TOKENS = 20, 4, 128


def reranker(model, precision="fp32"):
    scorer = CrossEncoder(model, precision=precision, max_tokens=MAX_TOKENS, keep="head")
    return Reranker(scorer, depth=DEPTH)


def train(rows_file, folder):
    model = st.CrossEncoder(BASE, max_length=MAX_TOKENS)
    arguments = st.CrossEncoderTrainingArguments(
        output_dir=str(folder),
        num_train_epochs=1,
        per_device_train_batch_size=4,
        learning_rate=2e-5,
        save_strategy="no",
        report_to="none",
    )
    rows = datasets.Dataset.from_json(str(rows_file))
    st.CrossEncoderTrainer(model, arguments, rows, loss=LambdaLoss(model)).train()
    model.save_pretrained(str(folder), create_model_card=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="a new folder, for the export and the model")
    given = parser.parse_args()
    export, tuned = given.output / "export", given.output / "model"

    teacher = reranker(BASE, "int8")
    options = ExportOptions(negatives=NEGATIVES, held_out=0.3)
    manifest = Export(Dataset.load(given.data), teacher, options).write(export)
    print(f"Training on {manifest.train.queries} queries. Left out: {manifest.passages_left_out}")

    train(export / "train.jsonl", tuned)

    variants = {"before": reranker(BASE), "after": reranker(tuned)}
    report = evaluate(Dataset.load(export / "held-out.jsonl"), variants, Options(baseline="before"))
    print(f"{report.measure} on {report.query_count} held-out queries:")
    for variant in report.variants:
        print(f"  {variant.name}: {variant.measures[report.measure]:.4f}")
    change = next(each for each in report.comparisons if each.variant == "after")
    interval = "{:+.4f} to {:+.4f}".format(*change.interval) if change.interval else "none"
    print(f"Change: {change.difference:+.4f} (95% interval: {interval}). {change.verdict}")


if __name__ == "__main__":
    main()
