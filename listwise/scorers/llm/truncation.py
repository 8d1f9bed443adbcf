"""Tells a server that silently cut the prompt from one whose tokenizer merely differs."""

# No real context is so small that a cut leaves, or removes, less than this.
_LEAST_TOKENS = 256


def was_truncated(our_count: int, chars: int, their_count: int | None, may_cut: bool) -> bool:
    if their_count is None or min(their_count, our_count - their_count) < _LEAST_TOKENS:
        return False
    # Ollama keeps half its context, so at most half of a prompt that overflowed it. A tokenizer
    # can halve our count only in scripts that ours handles badly, hence the bound by characters.
    beyond_any_tokenizer = their_count < 0.55 * min(our_count, chars / 4)
    # A smaller shortfall is a cut only if it also lands where a context would end.
    at_an_end = any(-1 <= their_count - 2**power <= 5 for power in range(11, 21))
    return beyond_any_tokenizer or (may_cut and at_an_end and their_count < 0.8 * our_count)
