"""Readers for the files that users bring."""

from listwise.files.relevance import read_qrels, read_run
from listwise.files.requests import read_requests
from listwise.files.results import read_results
from listwise.files.texts import read_corpus, read_queries

__all__ = ["read_corpus", "read_qrels", "read_queries", "read_requests", "read_results", "read_run"]
