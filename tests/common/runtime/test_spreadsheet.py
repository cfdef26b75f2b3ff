import csv
import io

import pytest

from fedtutor_common.runtime.spreadsheet import to_csv


def read(content, **dialect):
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), **dialect))


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r\n=1", "\uff1d1"]
)
def test_text_that_would_be_a_formula_gets_an_apostrophe(text):
    assert read(to_csv([text], [[text]])) == [[f"'{text}"]] * 2


def test_other_cells_are_unchanged():
    content = to_csv("abcd", [[-1.5, 'Zoë "Z", a-b', None, 3]])
    assert read(content)[1] == ["-1.5", 'Zoë "Z", a-b', "", "3"]
    assert b"\r\n-1.5," in content


def test_a_semicolon_does_not_start_a_cell():
    assert read(to_csv(["name"], [["a;=1"]]), delimiter=";")[1] == ["a;=1"]
