"""Turns rankings into figures and verdicts."""
