"""A model's files, in a folder or on the Hugging Face hub, and whether we can use them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from listwise.errors import UsageError
from listwise.runtime.threads import PerProcess
from listwise.scorers.local.hub_failures import why_download_failed
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL

_CONFIG = "config.json"

_downloading: PerProcess[None] = PerProcess()


class Checkpoint:
    """Finds files one by one, and goes to the network only for those that are not cached."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self._on_hub = not folder.is_dir()
        if self._on_hub and (name.startswith((".", "~")) or folder.is_absolute()):
            raise UsageError(f"{name!r} is not a folder; name a model's folder or a hub model.")
        if revision and not self._on_hub:
            raise UsageError(f"{name!r} is a folder, and has no revisions; leave revision out.")
        config = self._from_hub(_CONFIG, revision) if self._on_hub else folder / _CONFIG
        if config is None or not config.is_file():
            raise UsageError(f"{name!r} has no {_CONFIG}; name a model saved by transformers.")
        self.folder = config.parent
        self.config = self.read_json(_CONFIG)

    def find(self, filename: str) -> Path | None:
        path = self.folder / filename
        if path.is_file():
            return path
        # A snapshot's folder is named after its commit, so all the files come from one.
        return self._from_hub(filename, self.folder.name) if self._on_hub else None

    def may_have(self, filename: str) -> bool:
        """For a file that few models have. Weights already cached still load with no network."""
        try:
            return self.find(filename) is not None
        except UsageError:
            if any(self.folder.glob("*.safetensors")) or any(self.folder.glob("*.bin")):
                return False
            raise

    def read_json(self, filename: str) -> Any:
        """A settings file, taken as empty where there is none."""
        path = self.find(filename)
        return json.loads(path.read_bytes()) if path else {}

    def token_limit(self, positions: int) -> int:
        """The most tokens that the model takes, given how many positions it can tell apart."""
        declared = self.read_json("tokenizer_config.json").get("model_max_length")
        return int(min(positions, declared or positions))

    def check_is_cross_encoder(self) -> None:
        """Refuse, before its weights are downloaded, a model whose scores would mean nothing."""
        architectures = self.config.get("architectures") or []
        if architectures and not any(
            each.endswith("ForSequenceClassification") for each in architectures
        ):
            raise self.no_head()
        labels = len(self.config.get("id2label") or ()) or self.config.get("num_labels", 2)
        if labels > 2:
            raise UsageError(
                f"{self.name!r} has {labels} labels. Name a model trained for reranking: "
                "it has one label, or two of which the second means relevant."
            )

    def no_head(self) -> UsageError:
        return UsageError(
            f"{self.name!r} has no sequence classification head, so it cannot score a pair. "
            "Name a cross-encoder, not an embedding model or a language model."
        )

    def _from_hub(self, filename: str, revision: str | None) -> Path | None:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import RemoteEntryNotFoundError

        try:
            cached = try_to_load_from_cache(self.name, filename, revision=revision)
            if cached is not None:  # a path, or the hub's note that there is no such file
                return Path(cached) if isinstance(cached, str) else None
            with _without_telemetry():
                return Path(hf_hub_download(self.name, filename, revision=revision))
        except RemoteEntryNotFoundError:
            return None
        except Exception as error:
            # A mirror's 404 lacks the header by which the hub's client knows a missing file.
            response = getattr(error.__cause__, "response", None)
            if filename != _CONFIG and getattr(response, "status_code", None) == 404:
                return None
            raise UsageError(
                f"Cannot get {filename} of {self.name!r} from the Hugging Face hub: "
                f"{why_download_failed(error)}. Or name a folder that holds the model."
            ) from error


@contextmanager
def _without_telemetry() -> Iterator[None]:
    """Left on, the hub's client makes a call of its own and describes the environment it is in."""
    from huggingface_hub import constants

    with _downloading.lock():
        before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
        try:
            yield
        finally:
            constants.HF_HUB_DISABLE_TELEMETRY = before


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
