"""Scorers judge one window of candidates."""
