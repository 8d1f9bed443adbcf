"""Groups of flags that several commands share. Each is declared once."""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from listwise.errors import checking
from listwise.files.sources import DataSource
from listwise.scorers.keys import SCORER_KEYS
from listwise.settings import Settings
from listwise.types.values import Value

Command = Callable[..., None]
_BY_NAME = inspect.Parameter.KEYWORD_ONLY
# A file gives these a table, and a flag only their short form.
_PARSED_AS = {"backup": list[str], "cache": bool, "shortlist_scorer": str}


def with_flags(
    name: str, make: Callable[..., object], derived: Iterable[inspect.Parameter] = ()
) -> Callable[[Command], Command]:
    """Give a command the parameters of `make`, and call it with what they make as `name`."""
    listed = inspect.signature(make).parameters.values()
    added = {each.name: each for each in (*listed, *derived) if each.kind != each.VAR_KEYWORD}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            made = make(**{each: arguments.pop(each) for each in added})
            command(**{name: made}, **arguments)

        parameters = [
            each.replace(kind=_BY_NAME)
            for own in inspect.signature(command).parameters.values()
            for each in (added.values() if own.name == name else [own])
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _flags_of(model: type[Value], panel: str, /, **helps: str) -> Iterator[inspect.Parameter]:
    for name, field in model.model_fields.items():
        if field.json_schema_extra:
            shown_in = "Model" if name in SCORER_KEYS else panel
            option = typer.Option(help=helps.get(name, field.description), rich_help_panel=shown_in)
            parsed: Any = _PARSED_AS.get(name) or _parsed_type(field.annotation) or str
            annotation = Annotated[parsed | None, option]
            yield inspect.Parameter(name, _BY_NAME, default=None, annotation=annotation)


def _parsed_type(kind: Any) -> type | None:
    found = [kind] if kind in (int, float, Path) else map(_parsed_type, get_args(kind))
    return next(filter(None, found), None)


def _settings(
    settings: Annotated[Path | None, typer.Option(help="A TOML file; flags override it.")] = None,
    **flags: Any,
) -> Settings:
    return (Settings.from_file(settings) if settings else Settings()).overridden(**flags)


def _data(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Data")


RelevanceLevel = Annotated[
    int | None, _data("The lowest grade of a positive. By default 1, or 2 for grades from `label`.")
]


def _source(
    data: Annotated[
        Path | None, typer.Argument(help="A file of requests, or a collection's folder.")
    ] = None,
    tenant: Annotated[
        str | None, _data("The asker's tenant, where a query has no identity.")
    ] = None,
    group: Annotated[list[str] | None, _data("One of the asker's groups. Repeatable.")] = None,
    **flags: Any,
) -> DataSource:
    identity = {"tenant": tenant, "groups": group or []} if tenant or group else None
    with checking("Data"):
        return DataSource(path=data, identity=identity, **flags)


def with_some_settings(*names: str, **helps: str) -> Callable[[Command], Command]:
    """Only these settings get a flag. Those in `helps` get another text too."""
    flags = (e for e in _flags_of(Settings, "Reranking", **helps) if e.name in (*names, *helps))
    return with_flags("settings", _settings, flags)


with_settings = with_flags("settings", _settings, _flags_of(Settings, "Reranking"))
with_source = with_flags("source", _source, _flags_of(DataSource, "Data"))
