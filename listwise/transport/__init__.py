"""Carries a call to a remote model. It knows nothing of chat or ranking."""
