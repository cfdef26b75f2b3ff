"""Gradescope's export of a programming assignment, with made-up people."""

import shutil

import pytest

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.errors import InputError
from tests.support.exports import moment

METADATA = """\
---
submission_12:
  :submitters:
  - :name: Ann Ash
    :sid: '007'
    :email: ann@school.example
  - :name: Bo Birch
    :sid: '008'
    :email:
  :created_at: 2025-03-02 10:00:00.500000000 Z
  :score: 3.0
  :status: processed
  :results:
    score:
    tests:
    - {name: empty, score: 1.0, max_score: 1.0, status: }
    - {name: long, score: 2.0, max_score: 2.0, output: !binary "/w=="}
  :history:
  - :submitters: []
    :created_at: 2025-03-02 11:00:00.000000000 Z
    :status: failed
    :results:
    :id: 13
  - :submitters: []
    :created_at: 2025-03-02 09:00:00.000000000 Z
    :status: processed
    :results:
      score: 0.75
      tests:
      - {name: empty, score: 0.75, max_score: 1.0, status: passed}
      - {name: long, score: 0.0, max_score: 2.0}
    :id: 11
submission_14:
  :submitters:
  - {":name": Cy Cedar, ":email": cy@school.example}
  :created_at: 2025-03-03 10:00:00.000000000 Z
  :status: processed
  :results: {score: 0.0, tests: [], output: It did not compile}
  :history: []
"""


def export(folder, metadata=METADATA):
    files = {
        "submission_metadata.yml": metadata.encode(),
        "submission_12/b.py": b"print(f())",
        "submission_12/a.py": b"def f(): return 1",
        "submission_12/data.csv": b"student,problem,correct\nx,y,1\n",
        "submission_12/submission_metadata.yml": b"[",
        "submission_14/a.py": b"# Ren\xe9",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize("zipped", [False, True])
def test_every_graded_submission_is_a_try_and_the_active_one_has_its_code(tmp_path, zipped):
    path = export(tmp_path / "all" / "assignment_5_export")
    attempts = read(shutil.make_archive(tmp_path / "hw", "zip", path.parent) if zipped else path)
    frame = attempts.frame.set_index("student")
    ann, program = frame.loc["ann@school.example"], "def f(): return 1\nprint(f())"
    assert ann["score"].tolist() == frame.loc["008", "score"].tolist() == [0.25, 1]
    assert ann["correct"].tolist() == [False, True] and ann["failed"].iloc[0] == "long"
    assert ann["time"].iloc[0] == moment("2025-03-02T09:00:00")
    assert ann["code"].isna().iloc[0] and ann["code"].iloc[1] == program
    assert frame.loc["cy@school.example", ["score", "code"]].tolist() == [0, "# Ren\ufffd"]
    assert attempts.ids("problem") == ["\x1eassignment_5"] and attempts.language == "python"
    assert attempts.student_names["008"] == "Bo Birch" and attempts.dropped == {"not graded": 1}


def test_a_folder_of_exports_has_one_problem_for_each(tmp_path):
    export(tmp_path / "Loops")
    export(tmp_path / "Lists", METADATA.replace(":id: 1", ":id: 2").replace("ion_1", "ion_2"))
    attempts = read(tmp_path)
    assert attempts.ids("problem") == ["\x1eLists", "\x1eLoops"] and len(attempts.frame) == 10


def test_a_score_without_full_marks_needs_them_stated(tmp_path):
    export(tmp_path, METADATA.replace("{score: 0.0, tests", "{score: 1.5, tests"))
    with pytest.raises(InputError, match="--max-score"):
        read(tmp_path)
    assert read(tmp_path, ReadOptions(max_score=3)).frame["score"].iloc[-1] == 0.5


def test_an_assignment_without_an_autograder_is_not_all_wrong(tmp_path):
    none = "This assignment does not have an autograder configured."
    attempts = read(export(tmp_path, METADATA.replace("It did not compile", none)))
    assert "cy@school.example" not in attempts.ids("student")


@pytest.mark.parametrize("text", ["", "- a", "a: {b: c", "[" * 200_000, "a: b"], ids=len)
def test_another_file_of_that_name_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="not as Gradescope writes it"):
        read(export(tmp_path, text))
