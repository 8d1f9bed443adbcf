"""Requests, results and verdicts: data, and the checks on it."""
