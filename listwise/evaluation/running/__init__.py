"""Runs rerankers on every query."""
