"""The fields that control access, and the keys that look as if they were meant to."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache

ACCESS_FIELDS = ("tenant", "allowed_groups", "status", "valid_from", "valid_until")

PUBLISHED_STATUSES = frozenset({"published", "active"})
WITHHELD_STATUSES = frozenset({
    "archived", "deleted", "deprecated", "disabled", "draft", "embargoed", "expired", "hidden",
    "inactive", "obsolete", "private", "removed", "retired", "superseded", "trashed",
    "unpublished", "withdrawn",
})  # fmt: skip

_ACCESS_WORD = re.compile(r"(?<![a-z])(tenants?|allowed|acls?)(?![a-z])|^(valid|group)_?(to|ids?)$")
_MAX_NESTING = 4
_ACCESS_SPELLINGS = {
    "tenant": "tenant",
    "tenantid": "tenant",
    "allowedgroups": "allowed_groups",
    "accessgroups": "allowed_groups",
    "groups": "allowed_groups",
    "validfrom": "valid_from",
    "validuntil": "valid_until",
}


@lru_cache(maxsize=1024)
def access_field_like(key: str) -> str | None:
    """The access field that `key` is a spelling or a misspelling of, if any."""
    letters = re.sub("[^a-z]", "", key[:40].lower())
    if letters == "validto":  # too near "valid" and "validator" to be matched loosely
        return "valid_until"
    matches = get_close_matches(letters, _ACCESS_SPELLINGS, n=1, cutoff=0.82)
    # "group" is too ordinary a word to be taken for a slip.
    return _ACCESS_SPELLINGS[matches[0]] if matches and letters != "group" else None


def stray_restriction(fields: Mapping[object, object], nesting: int = 0) -> str | None:
    """The first key, here or in a nested dict, that looks like a restriction no filter reads."""
    for key, value in fields.items():
        name = str(key)
        if value is None:
            continue
        if _names_access(name) or (_names_status(name) and is_withheld(value)):
            return name
        nested = isinstance(value, Mapping) and nesting < _MAX_NESTING
        if nested and (inner := stray_restriction(value, nesting + 1)):  # type: ignore[arg-type]
            return f"{name}.{inner}"
    return None


def is_withheld(status: object) -> bool:
    return isinstance(status, str) and status.strip().casefold() in WITHHELD_STATUSES


@lru_cache(maxsize=1024)
def _names_access(key: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return bool(access_field_like(key) or _ACCESS_WORD.search(words))


@lru_cache(maxsize=1024)
def _names_status(key: str) -> bool:
    name = key[:40].lower()
    return "status" in name or bool(get_close_matches(name, ["status"], cutoff=0.8))
