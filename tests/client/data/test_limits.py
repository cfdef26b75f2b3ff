"""Small files that stand for huge tables are refused before they are unpacked."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from fedtutor_client.data.exports.reading import read
from fedtutor_common.errors import InputError
from tests.support.exports import cells, read_text, saved

HEAD = "student,problem,correct\n"


def zipped(members):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def ods(*rows):
    """Each row is (its repeats, [(a cell's repeats, its XML)])."""
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{down}">'
        + "".join(
            f'<table:table-cell table:number-columns-repeated="{across}"'
            + (f' office:value-type="string"><text:p>{text}</text:p>' if text else ">")
            + "</table:table-cell>"
            for across, text in row
        )
        + "</table:table-row>"
        for down, row in rows
    )
    sheet = f'<office:spreadsheet><table:table table:name="A">{body}</table:table>'
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": f"<office:body>{sheet}</office:spreadsheet></office:body>",
        }
    )


def xlsx(rows, shared=""):
    """With no word of its size at the top of the sheet."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    members = {
        name: zipfile.ZipFile(empty).read(name) for name in zipfile.ZipFile(empty).namelist()
    }
    members["xl/worksheets/sheet1.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    return zipped(members | {"xl/sharedStrings.xml": f"<sst><si><t>{shared}</t></si></sst>"})


def parquet(nested=False):
    long = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["x" * 100_000])
    long = pa.ListArray.from_arrays(np.arange(20_001, dtype=np.int32), long) if nested else long
    table = pa.table({"student": ["a"] * 20_000, "skill": long, "correct": [1] * 20_000})
    pyarrow.parquet.write_table(table, out := io.BytesIO(), compression="zstd", store_schema=False)
    return out.getvalue()


SHARED = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 20_000))
WIDE, BLANK = "".join(f",Q{n}" for n in range(2000)), "\n" * 1_000_000
BOMBS = {
    "cells.ods": lambda: ods((90_000, [(1000, "x")])),
    "text.ods": lambda: ods((1000, [(100, "x" * 20_000)])),
    "spaces.ods": lambda: ods((1, [(1, '<text:s text:c="2000000000"/>')])),
    "stray.xlsx": lambda: xlsx('<row r="9"><c r="XFD1000000"><v>1</v></c></row>'),
    "shared.xlsx": lambda: xlsx(SHARED, "x" * 100_000),
    "value.parquet": parquet,
    "lists.parquet": lambda: parquet(nested=True),
    "header.csv.gz": lambda: gzip.compress(f"{HEAD[:-1]}{',' * 20_000_000}\na,p,1\n".encode()),
    "row.csv.gz": lambda: gzip.compress(f"{HEAD}a,p,1{',' * 5_000_000}\n".encode()),
    "cell.csv.gz": lambda: gzip.compress(f"{HEAD}a,{'p' * 20_000_000},1\n".encode()),
    "marks.csv.gz": lambda: gzip.compress(f"student{WIDE}{BLANK}".encode()),
    "tags.csv": lambda: "student,tags,correct\na," + ";".join(map(str, range(2000))) + ",1\n",
}
MEASURE = """
import pathlib, resource, sys
from fedtutor_client.data import read
from fedtutor_common.errors import InputError
start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read(path)
    except InputError as error:
        print(error)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in kB")
def test_each_is_refused_by_its_limit_in_little_memory(tmp_path):
    for name, make in BOMBS.items():
        saved(tmp_path, make(), name)
    said = subprocess.check_output([sys.executable, "-c", MEASURE, tmp_path], text=True)
    *refusals, kilobytes = said.splitlines()
    assert [" over " in refusal for refusal in refusals] == [True] * len(BOMBS)
    assert int(kilobytes) < 500_000


def test_the_empty_rows_and_cells_that_end_a_spreadsheet_do_not_count(tmp_path):
    rows = [
        (1, [*((1, cell) for cell in row), (16_000, "")]) for row in (HEAD[:-1].split(","), "ap1")
    ]
    attempts = read_text(tmp_path, ods(*rows, (1_048_000, [(16_003, "")])), "a.ods")
    assert cells(attempts, "student") == ["a"]


def test_the_limit_on_skills_holds_for_the_rows_of_one_answer_too(tmp_path):
    rows = "".join(f"a,{skill},1,7\n" for skill in range(101))
    with pytest.raises(InputError, match="over 100 skills"):
        read(saved(tmp_path, "student,skill,correct,event_id\n" + rows))
