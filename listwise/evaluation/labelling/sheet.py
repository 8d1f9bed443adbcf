"""A CSV for people to fill in. A key stands for each pair, so that no ID can be mangled."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from listwise.errors import UsageError
from listwise.evaluation.labelling.pool import Pair
from listwise.files.grades import MEANINGS
from listwise.storage import write_atomically
from listwise.text.cutting import GAP
from listwise.text.excerpts import best_first
from listwise.text.fields import View
from listwise.text.safety import for_terminal, join_fields, plain

_KEY = "pair (format 1)"
_GRADE = f"grade: {' / '.join(f'{n} {meaning}' for n, meaning in enumerate(MEANINGS))}"
# A spreadsheet's cell holds 32,767 characters, and nobody reads that many.
_CELL_CHARS = 8000
# Where the list separator is a semicolon, a spreadsheet starts a cell after one of those too.
_FORMULA_START = re.compile(r"(^|[;\t\n]\s*)(?=\"*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_SEPARATOR_HINT = re.compile(r'"?sep=([^"\n]).*\n', re.IGNORECASE)
_HEADER_WITHIN = 100


def write_sheet(path: Path, pairs: Iterable[Pair], view: View) -> None:
    text = io.StringIO()
    sheet = csv.writer(text, quoting=csv.QUOTE_ALL)
    sheet.writerow([_KEY, _GRADE, "query", "passage"])
    for pair in pairs:
        query = pair.case.asked.query
        asked = "\n".join(filter(None, [view.query(query), query.instruction]))
        passage = join_fields(view.passage(pair.document).fields)
        if len(passage) > _CELL_CHARS:
            passage = best_first(passage, query.text, _CELL_CHARS, GAP)[:_CELL_CHARS] + GAP
        sheet.writerow([pair.key, "", _as_text(asked[:_CELL_CHARS]), _as_text(passage)])
    write_atomically(path, "\ufeff" + text.getvalue())  # the mark tells Excel that it is UTF-8


def _as_text(cell: str) -> str:
    return _FORMULA_START.sub(r"\1'", plain(cell))


def read_sheet(path: Path) -> dict[str, int]:
    """Grades by key. Rows may be sorted, deleted or left blank, and columns moved or added."""
    grades: dict[str, int] = {}
    for place, key, cell in _rows(path):
        typed = unicodedata.normalize("NFKC", cell)  # East Asian keyboards type wide digits
        if not (found := re.fullmatch(r"([0-3])([.,]0+)?", typed)):
            raise UsageError(f"{place}: the grade {for_terminal(cell, 40)!r} is not 0, 1, 2 or 3.")
        if not key:
            raise UsageError(f"{place}: this row has a grade, and its pair has been erased.")
        if grades.setdefault(key, int(found[1])) != int(found[1]):
            raise UsageError(f"{place}: this pair has another grade further up.")
    return grades


def _rows(path: Path) -> Iterator[tuple[str, str, str]]:
    """Those that have a grade."""
    try:
        # Only keys and grades are read, and they are the same in any encoding that Excel picks.
        text, separators = path.read_text(encoding="utf-8-sig", errors="replace"), ",;\t"
        if hint := _SEPARATOR_HINT.match(text):  # a spreadsheet does not count it as a row
            text, separators = text[hint.end() :], hint[1] + separators
        separator, above, headings = _header(path, text, separators)
        columns = [_column(path, headings, each) for each in (_KEY, _GRADE)]
        rows = enumerate(csv.reader(io.StringIO(text), delimiter=separator), 1)
        for number, row in islice(rows, above + 1, None):
            key, grade = (row[each].strip() if each < len(row) else "" for each in columns)
            if grade:
                yield f"{path}, row {number}", key.lower(), grade
    except (OSError, csv.Error) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _header(path: Path, text: str, separators: str) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the headings, and the headings."""
    found = []
    for separator in separators:
        rows = csv.reader(io.StringIO(text), delimiter=separator)
        with suppress(csv.Error):  # with the wrong separator, a quote may never close
            for above, row in enumerate(islice(rows, _HEADER_WITHIN)):
                if {"pair", "grade"} <= set(map(_first_word, row)):
                    found.append((separator, above, row))
    if not found:
        raise UsageError(
            f"{path}: one of the first {_HEADER_WITHIN} rows must name the columns 'pair' and "
            "'grade'. Keep the sheet's headings, and save it as CSV."
        )
    # A title may begin with the same words, so the headings as they were written come first.
    return min(found, key=lambda each: (-len({_KEY, _GRADE} & {*map(_tidy, each[2])}), each[1]))


def _column(path: Path, headings: list[str], written: str) -> int:
    """The one with the heading that was written, or else the only one that begins like it."""
    word = _first_word(written)
    alike = [at for at, each in enumerate(headings) if _first_word(each) == word]
    found = [at for at in alike if _tidy(headings[at]) == written] or alike
    if len(found) > 1:
        names = " and ".join(repr(for_terminal(headings[at], 40)) for at in found)
        raise UsageError(
            f"{path}: the columns {names} could each be the {word}. Begin only one heading with "
            f"{word!r}."
        )
    return found[0]


def _tidy(heading: str) -> str:
    return " ".join(heading.lower().split())


def _first_word(heading: str) -> str:
    return re.split(r"[ :(]", _tidy(heading))[0]
