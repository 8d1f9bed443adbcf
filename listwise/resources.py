"""Finds prompts/ and schemas/: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent

PROMPTS = _ROOT / "prompts"
SCHEMAS = _ROOT / "schemas"
