"""A model's files, in a folder or on the Hugging Face hub, and whether we can use them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from listwise.errors import UsageError
from listwise.runtime.threads import PerProcess
from listwise.scorers.local.hub_failures import why_download_failed
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL

_CONFIG = "config.json"
_MODULES = "modules.json"
_CHAT_TEMPLATE = "chat_template.jinja"
SAVED_SETTINGS = "config_sentence_transformers.json"
TRUNK_SETTINGS = "sentence_bert_config.json"

_downloading: PerProcess[None] = PerProcess()


class Module(NamedTuple):
    """A step after the trunk, in sentence-transformers' layout."""

    kind: str
    path: str
    config: dict[str, Any]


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

    @cached_property
    def has_saved_settings(self) -> bool:
        """Without a list of modules, sentence-transformers reads none of its own files."""
        return not self._is_known_plain and self.may_have(_MODULES)

    @cached_property
    def modules(self) -> list[Module]:
        listed = self.read_json(_MODULES)[1:] if self.has_saved_settings else []
        if any(".." in (path := Path(each["path"])).parts or path.anchor for each in listed):
            raise UsageError(f"The {_MODULES} of {self.name!r} points outside the model's folder.")
        return [
            Module(
                each["type"].rpartition(".")[2],
                each["path"],
                self.read_json(f"{each['path']}/{_CONFIG}"),
            )
            for each in listed
        ]

    def module_weights(self) -> list[Path]:
        """The files of those modules that have weights."""
        return [
            path
            for module in self.modules
            if module.kind not in ("Pooling", "LogitScore")
            and (
                path := self.find(f"{module.path}/model.safetensors")
                or self.find(f"{module.path}/pytorch_model.bin")
            )
        ]

    def saved(self, filename: str) -> Any:
        """One of sentence-transformers' own settings files."""
        return (
            self.read_json(filename) if self.has_saved_settings and self.may_have(filename) else {}
        )

    def saved_prompt(self) -> str:
        """The text that goes with every query."""
        saved = self.saved(SAVED_SETTINGS)
        return str((saved.get("prompts") or {}).get(saved.get("default_prompt_name")) or "")

    def chat_template(self) -> str:
        if self._is_known_plain:
            return ""
        if self.may_have(_CHAT_TEMPLATE):
            return (self.folder / _CHAT_TEMPLATE).read_text(encoding="utf-8")
        return str(self.read_json("tokenizer_config.json").get("chat_template") or "")

    def mask_token(self) -> str:
        token = self.read_json("tokenizer_config.json").get("mask_token") or "[MASK]"
        return str(token["content"] if isinstance(token, dict) else token)

    @property
    def _is_known_plain(self) -> bool:
        return self.name in (ENGLISH_MODEL, MULTILINGUAL_MODEL)

    def token_limit(self, positions: int) -> int:
        """The most tokens that the model takes, given how many positions it can tell apart."""
        declared = self.read_json("tokenizer_config.json").get("model_max_length")
        declared = self.saved(TRUNK_SETTINGS).get("max_seq_length") or declared
        return int(min(positions, declared or positions))

    def check_is_cross_encoder(self) -> None:
        """Refuse, before its weights are downloaded, a model whose scores would mean nothing."""
        architectures = self.config.get("architectures") or []
        if self.modules:
            last = self.modules[-1]
            if last.kind == "LogitScore":
                return
            if last.config.get("module_output_name") != "scores":
                raise self.no_head()
            labels = last.config["out_features"]
        elif any(each.endswith("ForCausalLM") for each in architectures):
            if "document" not in self.chat_template():  # a chat model, and no reranker
                raise needs_template(self)
            return
        elif architectures and not any(
            each.endswith("ForSequenceClassification") for each in architectures
        ):
            raise self.no_head()
        else:
            labels = len(self.config.get("id2label") or ()) or self.config.get("num_labels", 2)
        if labels > 2:
            raise UsageError(
                f"{self.name!r} has {labels} labels. Name a model trained for reranking: "
                "it has one label, or two of which the second means relevant."
            )

    def no_head(self) -> UsageError:
        return UsageError(
            f"{self.name!r} has no sequence classification head, so it cannot score a pair. "
            "Name a cross-encoder, not an embedding model or a language model. For a ColBERT "
            "model, use LateInteraction."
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


def needs_template(checkpoint: Checkpoint) -> UsageError:
    return UsageError(
        f"{checkpoint.name!r} needs a chat template that places the query and the document, and "
        "its scores would be wrong without one. Name a model, or a later revision of this one, "
        "that was saved as a reranker by sentence-transformers."
    )
