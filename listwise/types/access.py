"""The fields that control access, and the keys that look as if they were meant to."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

ACCESS_FIELDS = ("tenant", "allowed_groups", "status", "valid_from", "valid_until")

PUBLISHED_STATUSES = frozenset({"published", "active"})
WITHHELD_STATUSES = frozenset({
    "archived", "deleted", "deprecated", "disabled", "draft", "embargoed", "expired", "hidden",
    "inactive", "obsolete", "private", "removed", "retired", "superseded", "trashed",
    "unpublished", "withdrawn",
})  # fmt: skip

_ACCESS_WORD = re.compile(
    r"""(?<![a-z]) (?: tenant | (?:groups|acls?|roles|permissions?|expires|expiry)(?![a-z])
                     | group_?(?:id|name) | access_?(?:control|l[ei]) )
        | ^allowed | ^valid_?(?:to|thr|till|before|after|since)""",
    re.VERBOSE,
)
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


def stray_restriction(fields: Mapping[Any, Any], nesting: int = 0) -> str | None:
    """The first key, here or in a nested dict, that looks like a restriction no filter reads."""
    for key, value in fields.items():
        name = str(key)
        if value is None:
            continue
        misspells_status = not nesting and name.strip().lower() == "status"
        if misspells_status or _names_access(name) or (_names_status(name) and is_withheld(value)):
            return name
        # Of a list, the first item shows what it holds; an embedding need not be walked.
        is_records = isinstance(value, list) and value and isinstance(value[0], Mapping)
        for each in value if is_records else [value]:
            nested = isinstance(each, Mapping) and nesting < _MAX_NESTING
            if nested and (inner := stray_restriction(each, nesting + 1)):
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
