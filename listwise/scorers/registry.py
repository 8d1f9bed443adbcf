"""The remote scorers that a settings file or a flag can name, by `kind`."""

from listwise.scorers.llm import LLM
from listwise.scorers.remote import RemoteScorer

REMOTE_SCORERS: dict[str, type[RemoteScorer]] = {
    "llm": LLM,
}
