"""What a model saved about its input. We follow it as sentence-transformers does, or refuse."""

from listwise.errors import UsageError
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL


def saved_prompt(checkpoint: Checkpoint) -> str:
    """The text that goes before every query. Refuses a model that needs more than that."""
    if checkpoint.name in (ENGLISH_MODEL, MULTILINGUAL_MODEL):  # known to be plain
        return ""
    in_config = checkpoint.read_json("tokenizer_config.json").get("chat_template")
    if in_config or checkpoint.may_have("chat_template.jinja"):
        raise needs_template(checkpoint)
    if not checkpoint.may_have("modules.json"):  # without it, sentence-transformers reads no prompt
        return ""
    if len(checkpoint.read_json("modules.json")) > 1:
        raise UsageError(
            f"{checkpoint.name!r} passes its scores through further modules, which are not "
            "supported. Name a plain sequence classifier."
        )
    saved = checkpoint.read_json("config_sentence_transformers.json")
    return str((saved.get("prompts") or {}).get(saved.get("default_prompt_name")) or "")


def needs_template(checkpoint: Checkpoint) -> UsageError:
    return UsageError(
        f"{checkpoint.name!r} needs a chat template around the query and the passage, which is not "
        "supported, and its scores would be wrong without one. Name a model that reads a plain "
        "pair of texts, such as one of the BERT family."
    )
