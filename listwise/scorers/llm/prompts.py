"""Prompts are data: versioned TOML files of sandboxed Jinja templates."""

import os
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from listwise.errors import UsageError, checking
from listwise.storage import PROMPTS, read_toml
from listwise.types.request import Name
from listwise.types.values import Value, digest

if TYPE_CHECKING:
    from jinja2 import Template

ReplyFormat = Literal["ranking", "scores", "brackets", "grade"]

# For a template that gives the instruction no place of its own. Recordings depend on these words.
_INSTRUCTION_HEADING = (
    "In judging which passages are best for this query, also follow this guidance:"
)


class Shown(NamedTuple):
    label: int
    text: str


class Prompt(Value):
    """`reask` sees `fault`. The others see `query`, `count`, `passages` and `instruction`."""

    format: Literal[1] = 1
    name: Name
    version: Name
    description: str = ""
    reply: ReplyFormat
    system: str = ""
    user: str
    reask: str = (
        "Your last reply was rejected: {{ fault }}. Reply again, in exactly the form asked."
    )

    def __str__(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def digest(self) -> str:
        return digest([self.reply, self.system, self.user, self.reask])

    def render(self, query: str, texts: list[str], instruction: str = "") -> tuple[str, str]:
        """The system and user messages. Values are inserted, never evaluated."""
        passages = list(map(Shown._make, enumerate(texts, 1)))
        values = {"query": query, "passages": passages, "count": len(texts)}
        system, user = (
            self._fill(each, instruction=instruction, **values) for each in (self.system, self.user)
        )
        if instruction and not _uses_instruction(self.system + self.user):
            user = f"{_INSTRUCTION_HEADING}\n  {instruction}\n\n{user}"
        return system, user

    def render_reask(self, fault: str) -> str:
        return self._fill(self.reask, fault=fault)

    def _fill(self, source: str, **values: object) -> str:
        try:
            return _compile(source).render(values)
        except Exception as error:  # a template can raise whatever its expressions can
            raise UsageError(f"The prompt {self} has a faulty template: {error}") from None


@lru_cache(maxsize=256)
def _compile(source: str) -> "Template":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Sandbox(ImmutableSandboxedEnvironment):
        def getattr(self, obj: Any, attribute: str) -> Any:
            # Vetting these two for every passage took most of the time of rendering.
            is_ours = type(obj) is Shown and attribute in Shown._fields
            return getattr(obj, attribute) if is_ours else super().getattr(obj, attribute)

    sandbox = Sandbox(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return sandbox.from_string(source)


@lru_cache(maxsize=256)
def _uses_instruction(source: str) -> bool:
    from jinja2 import meta

    tree = _compile(source).environment.parse(source)
    return "instruction" in meta.find_undeclared_variables(tree)


def built_in_prompts() -> dict[str, Path]:
    return {f"{path.parent.name}@{path.stem}": path for path in sorted(PROMPTS.glob("*/*.toml"))}


def prompt_path(reference: str | PathLike[str]) -> Path:
    built_in = built_in_prompts()
    path = built_in.get(str(reference), Path(reference))
    if not os.path.isfile(path):  # noqa: PTH113  (is_file raises on an overlong name)
        raise UsageError(
            f"Unknown prompt {str(reference)!r}; use a file's path or one of {', '.join(built_in)}."
        )
    return path


def load_prompt(reference: str | PathLike[str]) -> Prompt:
    """Load a built-in prompt by NAME@VERSION, or the user's own by its path."""
    path = prompt_path(reference)
    with checking(str(path)):
        prompt = Prompt.model_validate(read_toml(path))
    samples = ["first sample", "second sample"]
    shown = "".join(prompt.render("sample query", samples))
    if not all(sample in shown for sample in ["sample query", *samples]):
        raise UsageError(f"{path}: the templates must show the query and every passage's text.")
    prompt.render_reask("sample fault")
    return prompt
