"""Judged queries, from files."""
