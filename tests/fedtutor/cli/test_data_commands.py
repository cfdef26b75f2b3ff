import json
import sys

import pytest

from fedtutor.cli import main
from fedtutor.cli.reading import as_flags
from fedtutor_client.data import generate
from fedtutor_client.data.exports.reading import check
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.protocol.catalogue import Catalogue
from tests.support.exports import saved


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
    assert "file order" in said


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
