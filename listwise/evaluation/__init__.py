"""Measures, compares, explains and calibrates rerankers. The figures need the `eval` extra."""

from listwise.evaluation.calibration import Calibration, calibrate
from listwise.evaluation.changes import AsOf, Change, Replace
from listwise.evaluation.data.case import Case
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.experiment import Experiment
from listwise.evaluation.explanation import Explanation, explain
from listwise.evaluation.findings import Report
from listwise.evaluation.options import Gate, Options
from listwise.evaluation.report.page import render_html, save_html
from listwise.evaluation.study import estimate, evaluate

__all__ = [
    "AsOf",
    "Calibration",
    "Case",
    "Change",
    "Dataset",
    "Experiment",
    "Explanation",
    "Gate",
    "Options",
    "Replace",
    "Report",
    "calibrate",
    "estimate",
    "evaluate",
    "explain",
    "render_html",
    "save_html",
]
