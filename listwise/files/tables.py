"""Reads rows of columns: by the file's header where it has one, and otherwise by position."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from listwise.errors import UsageError
from listwise.storage import FilePath, name_of

UNUSED = "-"
_OTHER = "other:"
_SAMPLE_ROWS = 100
_TITLE_ROWS = 5
_WORDS = re.compile(r"[^\d\s]*( [^\d\s]+)?")
_NAMES_AN_ID = re.compile(r"\w+([_-](id|ID)|[a-z]I[dD])")
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_CELL = re.compile(rf"\t({_QUOTED.pattern}(?=\t|$)|[^\t]*)")

Row = dict[str, str]


@dataclass(frozen=True)
class TableFormat:
    """What the columns of one kind of file may be."""

    headings: Mapping[str, Sequence[str]]
    """Each column's usual headings, the likeliest first. The first column is an ID."""
    layouts: Sequence[Sequence[str]]
    """The orders that need no header. A layout that ends in `UNUSED` takes further cells."""
    shape: str
    """The layouts in words, for a message."""
    required: Sequence[Sequence[str]]
    """One column of each group must be there."""

    @property
    def holds_text(self) -> bool:
        return "text" in self.headings

    def columns_of(self, headings: Iterable[str]) -> dict[str, str]:
        """Which column each heading names, for those that name one."""
        left = {_plain(each): each for each in reversed(list(headings))}
        found = {}
        for column, usual in self.headings.items():
            if name := next((each for each in usual if each in left), None):
                found[left.pop(name)] = column
        return found

    def lacking(self, columns: Iterable[str]) -> list[str]:
        present = set(columns)
        return [group[0] for group in self.required if present.isdisjoint(group)]


def read_table(
    path: FilePath, numbered: Iterable[tuple[int, str]], table: TableFormat
) -> Iterator[tuple[str, Row]]:
    """Each row's place and cells. `other_cells` gives those that `table` does not know."""
    name = name_of(path)
    rows = (
        (f"{name}:{number}", line.rstrip("\r\n"))
        for number, line in numbered
        if line.strip() and line.split(maxsplit=1)[0] != "#"
    )
    sample = list(islice(rows, _SAMPLE_ROWS))
    if not sample:
        return
    place, first = sample[0]
    _check_separator(first, place)
    if not (headings := _headings(first, table)):
        _check_no_later_header(sample[1:_TITLE_ROWS], table)
    if headings and (columns := _columns(headings, table, place)):
        for place, line in chain(sample[1:], rows):
            yield place, _by_header(line, columns, "\t" in first, place)
        return
    split = _splitter([line for _, line in sample], table, has_header=bool(headings))
    layout: Sequence[str] = ()
    for place, line in chain(sample[bool(headings) :], rows):
        cells = split(line)
        layout = layout or next((each for each in table.layouts if _fits(cells, each)), ())
        if not _fits(cells, layout):
            raise UsageError(f"{place}: {len(cells)} columns. {table.shape}")
        yield place, dict(zip(layout, cells, strict=False))


def other_cells(row: Row) -> Row:
    """By their headings."""
    others = (column for column in row if column.startswith(_OTHER) and column != _OTHER)
    return {column.removeprefix(_OTHER): row[column] for column in others}


def _check_separator(first: str, place: str) -> None:
    if re.match(r"\s*(\{|\[\s*(\{|$))", first):
        raise UsageError(f"{place}: this looks like JSON; end the file's name in .json or .jsonl.")
    if "\t" not in first and re.search("[,;]", first.split()[0]):
        raise UsageError(f"{place}: separate columns by tabs, not by commas or semicolons.")


def _check_no_later_header(rows: list[tuple[str, str]], table: TableFormat) -> None:
    for place, line in rows:
        if not table.lacking(table.columns_of(_cells(line)).values()):
            raise UsageError(f"{place}: this is the header; remove the lines above it.")


def _plain(heading: str) -> str:
    """`Query ID`, `query_id` and `query-id` are one heading. BEIR's `_id` outranks `id`."""
    return re.sub(r"(?<=.)[ _.-]", "", heading.lower())


def _headings(line: str, table: TableFormat) -> list[str]:
    """The line's cells if it is a header. A first query may well be the word "topic"."""
    cells = _cells(line) if "\t" in line else line.split()
    cells = cells[:1] + [each for each in cells[1:] if each]  # pandas' index has no heading
    named = table.columns_of(cells)
    ids = next(iter(table.headings.values()))
    are_words = all(_plain(each) == "q0" or _WORDS.fullmatch(each) for each in cells)
    is_header = (
        _plain(cells[0]) in ids
        or (not table.lacking(named.values()) and ("\t" in line or are_words))
        or (are_words and bool(table.columns_of(cells[:1])))
        or (are_words and any(_plain(each).endswith("id") for each in named))
        or (are_words and any(map(_NAMES_AN_ID.fullmatch, cells)))
    )
    return cells if is_header else []


def _columns(headings: list[str], table: TableFormat, place: str) -> list[str] | None:
    """None where the header only spells out a usual layout, whose rows may be typed loosely."""
    named = table.columns_of(headings)
    if twice := {each for each in named if headings.count(each) > 1}:
        raise UsageError(f"{place}: the header names {min(twice)!r} twice.")
    lacking, unknown = table.lacking(named.values()), [h for h in headings if h and h not in named]
    id_like = [each for each in unknown if _NAMES_AN_ID.fullmatch(each)]
    last_id = "id" if table.holds_text else "document"
    # Beside `product_id`, a bare `id` in qrels or a run only numbers the rows.
    is_row_number = not table.holds_text and any(
        _plain(h) == "id" and named[h] == last_id for h in named
    )
    if len(id_like) == 1 and (last_id in lacking or is_row_number):
        named = {h: column for h, column in named.items() if column != last_id} | {
            id_like[0]: last_id
        }
        lacking, unknown = table.lacking(named.values()), [h for h in unknown if h not in named]
    for layout in (each for each in table.layouts if len(each) == len(headings)):
        if all(named.get(h, column) == column for h, column in zip(headings, layout, strict=True)):
            return None
    if len(lacking) == len(unknown) == 1 and table.holds_text:
        named[unknown[0]] = lacking.pop()
    if lacking:
        usual = ", ".join(table.headings[lacking[0]][:4])
        raise UsageError(f"{place}: the header names no {lacking[0]} column. Call it {usual}.")
    return [named.get(each, _OTHER + each) for each in headings]


def _by_header(line: str, columns: list[str], by_tabs: bool, place: str) -> Row:
    width = len(columns)
    if not by_tabs:
        cells = line.split(maxsplit=width - 1 if columns[-1] == "text" else -1)
    elif len(cells := _cells(line)) > width:
        cells = _narrowed(cells, columns)
    elif len(cells) < width and cells[-1].startswith('"') and cells[-1].count('"') % 2:
        raise UsageError(f"{place}: a cell holds a line break. Remove it, or use JSON Lines.")
    elif all(column.startswith(_OTHER) for column in columns[len(cells) :]):
        cells += [""] * (width - len(cells))  # an editor strips the tabs before empty last cells
    if len(cells) != width:
        raise UsageError(f"{place}: {len(cells)} columns, and the header has {width}.")
    return dict(zip(columns, cells, strict=True))


def _narrowed(cells: list[str], columns: list[str]) -> list[str]:
    """Spare tabs may trail, line the columns up, or be part of a text that only an ID follows."""
    while len(cells) > len(columns) and not cells[-1]:
        cells.pop()
    if len(cells) > len(columns):
        cells = cells[:1] + [each for each in cells[1:] if each]
    if len(cells) > len(columns) and columns == ["text", "id"]:
        return ["\t".join(cells[:-1]), cells[-1]]
    return cells


def _splitter(
    sample: list[str], table: TableFormat, *, has_header: bool
) -> Callable[[str], list[str]]:
    first = sample[0]
    if not table.holds_text:
        if first.strip().count("\t") == 2:  # in three columns, tabs let an ID hold spaces
            return lambda line: [each for each in _cells(line) if each]
        return lambda line: _unquoted(line.split()) if '"' in line else line.split()
    # Words above rows that have tabs are a title, which must not pass for an ID and a text.
    is_title = not (has_header or re.search(r"\d", first.split()[0])) and "\t" in "".join(sample)
    if "\t" not in first and not is_title:
        return lambda line: line.strip().split(maxsplit=1)
    # A second tab in a few rows is part of a text. In most rows, it starts another column.
    has_more = not has_header and 2 * sum(len(_cells(line)) > 2 for line in sample) > len(sample)

    def id_and_text(line: str) -> list[str]:
        cells = _cells(line)
        filled = [each for each in cells if each]
        if len(filled) == 1:
            return [cells[0], ""] if cells[0] and len(cells) > 1 else filled
        return filled if has_more or not filled else [filled[0], "\t".join(filled[1:])]

    return id_and_text


def _fits(cells: list[str], layout: Sequence[str]) -> bool:
    return len(cells) == len(layout) or (0 < len(layout) < len(cells) and layout[-1] == UNUSED)


def _cells(line: str) -> list[str]:
    if '"' not in line:
        return [each.strip() for each in line.split("\t")]
    return _unquoted([each.strip() for each in _CELL.findall(f"\t{line}")])


def _unquoted(cells: list[str]) -> list[str]:
    """Undo a spreadsheet's quoting. A text that is merely "a phrase" is left as it was typed."""
    quotes_all = _QUOTED.fullmatch(next(filter(None, cells), ""))
    return [
        cell[1:-1].replace('""', '"')
        if _QUOTED.fullmatch(cell) and (quotes_all or '""' in cell or "\t" in cell)
        else cell
        for cell in cells
    ]
