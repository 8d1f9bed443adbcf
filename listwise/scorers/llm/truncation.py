"""Tells a server that silently cut the prompt from one whose tokenizer merely differs."""

# No real context is so small that a cut leaves, or removes, less than this.
_LEAST_TOKENS = 256


def was_truncated(sent: int, reported: int | None, counted_exactly: bool) -> bool:
    if reported is None or min(reported, sent - reported) < _LEAST_TOKENS:
        return False
    share = reported / sent
    if counted_exactly:
        return share < 0.9
    # Ollama keeps half its context, so at most half of a prompt that overflowed it. A thrifty
    # tokenizer can come near that, but only a cut lands on a round number of tokens as well.
    return share < 0.55 or (share < 0.8 and (reported + 1) % 1024 < 7)
