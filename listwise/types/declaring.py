"""For declaring a setting once. Its argument, its key in a file and its flag follow from that."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ImportString, ValidationInfo

from listwise.errors import checking
from listwise.types.values import Value

T = TypeVar("T")
S = TypeVar("S", bound=Value)


def flag(default: Any, description: str) -> Any:
    """A setting that is also a flag of the commands."""
    return Field(default, description=description, json_schema_extra={"flag": True})


def settings_from(model: type[S], arguments: Mapping[str, Any], owner: object) -> S:
    """Check a constructor's arguments. None stands for the default."""
    given = {k: v for k, v in arguments.items() if v is not None or k not in model.model_fields}
    with checking(type(owner).__name__):
        return model.model_validate(given)


def taking(model: type[Value]) -> Callable[[T], T]:
    """Has `help` show a constructor's `**settings` as the fields of `model`."""

    def decorate(init: Any) -> Any:
        *listed, _ = inspect.signature(init).parameters.values()
        fields = inspect.signature(model).parameters
        rest = [fields[name] for name in fields if name not in (listed[-1].name, "kind")]
        init.__signature__ = inspect.Signature([*listed, *rest])
        return init

    return decorate


def beside_file(path: str, info: ValidationInfo) -> str:
    """In a settings file, a path starts from the file's own folder."""
    return str(Path(info.context["folder"], path)) if info.context else path


def beside_file_if_there(name: str, info: ValidationInfo) -> str:
    return path if name and Path(path := beside_file(name, info)).exists() else name


def _vetted(name: object, info: ValidationInfo) -> object:
    if isinstance(name, str) and info.context and info.context["check_import"]:
        info.context["check_import"](name.replace(":", "."))
    return name


PathText = Annotated[
    str, BeforeValidator(lambda p: os.fspath(p) if hasattr(p, "__fspath__") else p)
]
Folder = Annotated[PathText, AfterValidator(beside_file)]
HubNameOrPath = Annotated[PathText, AfterValidator(beside_file_if_there)]
Importable = Annotated[T, ImportString(), BeforeValidator(_vetted)]
"""An object, or its name as "module:name"."""
