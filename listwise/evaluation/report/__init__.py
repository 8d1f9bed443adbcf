"""Lays out findings for the terminal and the web page."""
