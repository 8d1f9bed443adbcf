"""Names for a candidate's fields, and the list of those that a model may see."""

import re
from collections.abc import Sequence

from listwise.errors import UsageError
from listwise.types.access import access_field_like
from listwise.types.request import MAX_TEXT_CHARS, Candidate, Query
from listwise.types.retrieved import is_missing
from listwise.types.verdict import Passage

DEFAULT_FIELDS = ("title", "text")

_LISTS = (list, tuple)
_METADATA = "metadata."
_CANDIDATE_FIELDS = (
    "title",
    "text",
    "heading_path",
    "source_id",
    "source_revision",
    "channel",
    "status",
    "valid_from",
    "valid_until",
)
_QUERY_FIELDS = {"query.original": "text", "query.language": "language", "query.as_of": "as_of"}


def check_field(name: str) -> str:
    if access_field_like(name.removeprefix(_METADATA)) in ("tenant", "allowed_groups"):
        raise UsageError(f"{name!r} controls access, so only the hard filters may read it.")
    if name not in _CANDIDATE_FIELDS and not re.fullmatch(r"metadata\.\w[\w .-]*", name):
        raise UsageError(
            f"Unknown field {name!r}; use metadata.NAME or one of {', '.join(_CANDIDATE_FIELDS)}."
        )
    return name


def read_field(candidate: Candidate, name: str) -> object:
    if name.startswith(_METADATA):
        value = candidate.metadata.get(name.removeprefix(_METADATA))
        return None if is_missing(value) else value
    return getattr(candidate, name)


class View:
    """The only way from a request to a model: whatever is not named here stays behind."""

    def __init__(self, names: Sequence[str] = DEFAULT_FIELDS) -> None:
        self.names = tuple(names)
        self._of_query = [name for name in names if name in _QUERY_FIELDS]
        of_candidate = (
            [] if isinstance(names, str) else [n for n in names if n not in _QUERY_FIELDS]
        )
        if not of_candidate:
            raise UsageError("fields must be a list that names a candidate's field, such as text.")
        # Short fields go first, so that they read as the text's heading.
        self._of_candidate = sorted(map(check_field, of_candidate), key="text".__eq__)

    @property
    def shown(self) -> list[str]:
        """The names in the order that a model reads them."""
        return [*self._of_query, *self._of_candidate]

    def query(self, query: Query) -> str:
        lines = [query.rewritten or query.text]
        for name in self._of_query:
            value = getattr(query, _QUERY_FIELDS[name])
            if value not in (None, lines[0]):
                lines.append(f"{name.removeprefix('query.')}: {value}")
        return "\n".join(lines)

    def passage(self, candidate: Candidate) -> Passage:
        fields = {}
        for name in self._of_candidate:
            if (value := read_field(candidate, name)) is None:
                continue
            if isinstance(value, _LISTS):
                value = (" > " if name == "heading_path" else ", ").join(map(str, value))
            text = str(value)
            if len(text) > MAX_TEXT_CHARS:
                raise UsageError(f"A candidate's {name} is over {MAX_TEXT_CHARS:,} characters.")
            if text:
                label = name.removeprefix(_METADATA)
                fields[name if label in _CANDIDATE_FIELDS else label] = text
        return Passage(candidate.id, fields)
