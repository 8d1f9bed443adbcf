"""What the `listwise_llm` fixture does."""

from pathlib import Path
from typing import Any

from listwise.scorers.fixtures import read_endpoint
from listwise.scorers.llm import LLM
from listwise.testing.records import FIXTURES
from listwise.transport.recording import Recording
from listwise.transport.supervision import Supervision


class ModuleLLMs:
    """One test's. Their folder does not depend on the address, which may change between runs."""

    def __init__(self, module: Path, supervisor: Supervision | None) -> None:
        self._folder = module.parent / FIXTURES / module.stem
        self._recorder = supervisor if supervisor and supervisor.mode != "replay" else None
        self._made: list[LLM] = []
        self._addresses: dict[tuple[Path, str], dict[object, int]] = {}

    def make(self, model: str, **settings: Any) -> LLM:
        folder = Path(settings.pop("folder", self._folder)).absolute()
        llm = LLM(model, **settings | {"record" if self._recorder else "replay": folder})
        known = self._addresses.setdefault((folder, model), {})
        number = known.setdefault((llm.settings.service, llm.settings.url), len(known) + 1)
        if number > 1:
            apart = folder / f"address-{number}"
            first = read_endpoint(Recording(folder, replaying=False), model)
            # Format 1 kept all addresses in one folder.
            if self._recorder or apart.is_dir() or not (first and first.format == 1):
                folder = apart
        if self._recorder:
            folder = self._recorder.place(folder)
        llm.recording = Recording(folder, not self._recorder, is_supervised=True)
        self._made.append(llm)
        return llm

    def close(self) -> None:
        for llm in self._made:
            llm.close()
