import csv
import json
import sys

import pytest

from fedtutor.cli import main
from fedtutor.cli.reading import as_flags
from fedtutor_client.data import generate
from fedtutor_client.data.exports.reading import check, read
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.protocol.catalogue import Catalogue
from tests.support.exports import SAMPLES, saved

QUESTIONS = ["Which shape has three sides?", "Which number is prime?"]


@pytest.fixture
def fedtutor_data(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fedtutor", "data", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_generate_split_and_check(fedtutor_data, tmp_path):
    status, said, _ = fedtutor_data("generate", "--out", tmp_path / "a", "--students", 6)
    assert (status, "is generated" in said) == (0, True)
    assert Catalogue.from_toml(tmp_path / "a/curriculum.toml") == generate.MATHEMATICS.curriculum

    whole = json.loads(fedtutor_data("check", tmp_path / "a", "--json")[1])
    assert (whole["students"], whole["skills"], whole["generated"]) == (18, 14, True)

    cut = fedtutor_data("split", tmp_path / "a", "--sites", 2, "--out", tmp_path / "b", "--json")
    paths = [site["path"] for site in json.loads(cut[1])["sites"].values()]
    parts = [json.loads(fedtutor_data("check", path, "--json")[1]) for path in paths]
    assert sum(part["attempts"] for part in parts) == whole["attempts"]
    assert [part["students"] for part in parts] == [9, 9]


def test_check_says_what_it_assumed_and_left_out(fedtutor_data, tmp_path):
    path = saved(tmp_path, "kid,skill,correct\na,k,1\nb,k,\n")
    _, said, _ = fedtutor_data("check", path, "--column", "student=kid")
    assert "1: no outcome" in said
    assert "File order" in said


def test_bad_input_is_one_line_and_overwrites_nothing(fedtutor_data, tmp_path):
    path = saved(tmp_path, "student,skill\na,k\n", "alder.csv")
    for arguments, cause in (
        (["check", tmp_path / "absent.csv"], "does not exist"),
        (["check", path], "no column for the outcome"),
        (["check", path, "--column", "pupil=x"], "MEANING=HEADER"),
        (["check", path, "--encoding", "klingon"], "not an encoding"),
        (["split", path], "--sites N"),
        (["generate", "--out", tmp_path], "new or empty folder"),
    ):
        status, said, error = fedtutor_data(*arguments)
        assert (status, said, error.count("\n"), cause in error) == (2, "", 1, True)
    assert path.read_text() == "student,skill\na,k\n"


def test_a_suggested_command_reads_the_export_as_it_was_read(fedtutor_data, tmp_path):
    export = saved(tmp_path, "Kid,skill,score\na,x/y,-1\na,x,50\n")
    given = ReadOptions(columns={"student": "Kid"}, max_score=50, minus_one="blank")
    status, said, _ = fedtutor_data("check", export, "--json", *as_flags(given))
    assert (status, json.loads(said)) == (0, check(export, given).model_dump(mode="json"))


def test_a_skills_file_is_written_filled_in_by_a_spreadsheet_and_read_back(fedtutor_data, tmp_path):
    export, out = tmp_path / "term", tmp_path / "skills.csv"
    saved(export, (SAMPLES / "google-forms-quiz.csv").read_bytes(), "Formes é.csv")
    saved(export, "student,quiz,problem_id,skill,correct\na,1-2,007,,1\na,1-2,7,old,1\n", "a.csv")
    saved(export, "Student,=1+1?,Q2\na,1,0\n", "b.csv")
    assert fedtutor_data("skills", export, "--out", out)[0] == 0
    assert read(export, ReadOptions(skills_file=out)).skills == ["old"]

    header, *rows = csv.reader(out.read_text("utf-8-sig").splitlines())
    assert header == ["quiz", "question", "wording", "skill"]
    assert rows[:2] == [["1-2", "#007", "", ""], ["1-2", "#7", "", "old"]]
    assert [row[2] for row in rows[2:6]] == ["", "'=1+1?", *QUESTIONS]
    rows[0][0], rows[0][3], rows[4][3] = "02-Jan", "new", "shapes;côtés"
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *rows[::-1], [""] * 4])
    attempts = read(export, ReadOptions(skills_file=out))
    tagged = attempts.frame.dropna(subset="skills")
    assert {attempts.wording.get(p, p): s for p, s in tagged[["problem", "skills"]].to_numpy()} == {
        "007": "new",
        "7": "old",
        QUESTIONS[0]: "côtés\x1fshapes",
    }


def test_no_command_replaces_a_users_file(fedtutor_data, tmp_path):
    text = "student,problem,correct\na,p,1\n"
    export, other = saved(tmp_path, text, "site-1.csv"), saved(tmp_path, text, "mine/skills.csv")
    for arguments in (
        ["skills", export, "--out", other],
        ["skills", export, "--out", export, "--force"],
        ["skills", other.parent, "--out", other, "--force"],
        ["split", export, "--sites", 1, "--out", tmp_path],
        ["generate", "--out", other],
    ):
        assert fedtutor_data(*arguments)[0] == 2
    assert export.read_text() == other.read_text() == text
    assert fedtutor_data("skills", export, "--out", other, "--force")[0] == 0
