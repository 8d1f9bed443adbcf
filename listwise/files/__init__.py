"""Readers for the files that users bring."""

from listwise.files.collections import read_corpus, read_qrels, read_queries, read_run
from listwise.files.requests import read_requests
from listwise.files.results import read_results

__all__ = ["read_corpus", "read_qrels", "read_queries", "read_requests", "read_results", "read_run"]
