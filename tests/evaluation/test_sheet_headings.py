"""Finding the columns of a sheet that people have added to."""

import csv
import io

import pytest

from listwise.errors import UsageError
from listwise.evaluation.labelling.sheet import read_sheet, write_sheet
from listwise.text.fields import View


@pytest.fixture
def written(tmp_path):
    write_sheet(tmp_path / "blank.csv", [], View())
    return next(csv.reader((tmp_path / "blank.csv").read_text("utf-8-sig").splitlines()))


@pytest.fixture
def read(tmp_path):
    def run(rows, separator=",", start=""):
        text = io.StringIO()
        csv.writer(text, delimiter=separator).writerows(rows)
        (tmp_path / "sheet.csv").write_bytes((start + text.getvalue()).encode("utf-8-sig"))
        return read_sheet(tmp_path / "sheet.csv")

    return run


@pytest.mark.parametrize("added", ["Grade (second opinion)", "grade", "grader notes", "Pair no."])
def test_the_written_heading_wins_wherever_it_stands(read, written, added):
    assert read([[added, *written], ["0", "k1", "3"]]) == {"k1": 3}
    assert read([[*written, added], ["k1", "3", "", "", "0"]]) == {"k1": 3}


def test_a_shortened_heading_serves_if_it_is_the_only_one(read):
    assert read([["grader notes", "Pair", "Grade"], ["0", "k1", "3"]]) == {"k1": 3}


def test_two_columns_with_an_equal_claim_are_refused(read, written):
    with pytest.raises(UsageError, match=r"'Grade \(Ann\)' and 'Grade \(Bo\)' could each be"):
        read([[written[0], "Grade (Ann)", "Grade (Bo)"], ["k1", "3", "0"]])
    with pytest.raises(UsageError, match="could each be the grade"):
        read([[*written[:2], written[1]], ["k1", "3", "0"]])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("hint", ["", "sep={}\r\n", '"sep={}"\n'])
@pytest.mark.parametrize("titles", [[], [["Pair review, grade by Friday"], [], ["Due:", "1"]]])
def test_lines_above_the_headings_change_nothing(read, written, separator, hint, titles):
    rows = [*titles, written, ["k1", "3", "q", 'pair, grade; "pair\ngrade'], ["k2", "0"]]
    assert read(rows, separator, hint.format(separator)) == {"k1": 3, "k2": 0}
    with pytest.raises(UsageError, match=f"row {len(rows) + 1}: the grade 'x'"):
        read([*rows, ["k3", "x"]], separator, hint.format(separator))


def test_a_sheet_without_headings_is_refused(read):
    with pytest.raises(UsageError, match="must name the columns 'pair' and 'grade'"):
        read([["k1", "3"]])


def test_a_wide_digit_is_a_grade(read):
    assert read([["pair", "grade"], ["k1", "\uff12"]]) == {"k1": 2}
