"""Agreement with published figures and with trec_eval's own output."""

import json

import pytest

from listwise.evaluation import Dataset, Experiment, Options, evaluate

TREC_EVAL_NAMES = {
    "map": "AP",
    "Rprec": "Rprec",
    "recip_rank": "MRR",
    **{f"P_{k}": f"P@{k}" for k in (5, 10, 100)},
    **{f"recall_{k}": f"R@{k}" for k in (10, 20, 100)},
    **{f"ndcg_cut_{k}": f"nDCG@{k}" for k in (5, 10, 100)},
}


@pytest.mark.parametrize(
    ("run", "output"), [("results.test", "out.test.aq"), ("results.trunc", "out.test.aqc")]
)
def test_each_query_agrees_with_trec_eval(data, run, output):
    folder = data / "trec_eval"
    judged = Dataset.load(run=folder / run, qrels=folder / "qrels.test")
    report = evaluate(judged, options=Options(measures=list(TREC_EVAL_NAMES.values())))
    [first] = report.variants
    ours = {row.id: row.measures for row in first.queries} | {"all": first.measures}
    rows = [row.split() for row in (folder / output).read_text().splitlines()]
    expected = {(q, TREC_EVAL_NAMES[m]): value for m, q, value in rows if m in TREC_EVAL_NAMES}
    assert len(expected) == 4 * len(TREC_EVAL_NAMES)
    assert {(q, name): f"{ours[q][name]:.4f}" for q, name in expected} == expected
    curve = {point.depth: point.recall for point in report.recall_curve}
    assert f"{curve[20]:.4f}" == expected["all", "R@20"]


def test_scifact(data):
    [bm25] = evaluate(Dataset.load(data / "scifact")).variants
    assert round(bm25.measures["nDCG@10"], 4) == 0.6762


def test_an_experiment_over_dl19(data, tmp_path):
    published = {
        "splade": 0.7308,
        "llm-runs/rankvicuna": 0.6682,
        "llm-runs/gpt-3.5": 0.6827,
        "llm-runs/rankmistral": 0.7255,
        "llm-runs/gpt-4o-mini": 0.7545,
        "bm25": 0.5058,
    }
    folder = data.absolute() / "dl19"
    text = f"relevance_level = 2\n[data]\npath = {json.dumps(str(folder))}\n"
    for number, name in enumerate(published):
        text += f"[variants.v{number}]\nrun = {json.dumps(str(folder / f'{name}.run'))}\n"
    (tmp_path / "dl19.toml").write_text(text)
    report = Experiment.from_file(tmp_path / "dl19.toml").run()
    figures = [round(variant.measures["nDCG@10"], 4) for variant in report.variants]
    assert figures == [published["bm25"], *published.values()]
    assert [each.finding for each in report.comparisons] == ["better"] * 5 + ["no_difference"]
