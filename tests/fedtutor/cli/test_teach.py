"""`fedtutor predict`, `recommend` and `report`."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from fedtutor.cli import teach
from fedtutor_client.data.exports.writing import write_curriculum
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError
from tests.support.classes import quizzes
from tests.support.exports import saved
from tests.support.tutoring import CURRICULUM, alder, model, site_folder


@pytest.fixture
def run(tmp_path):
    few = alder().frame["student"].isin(["alder-001", "alder-002", "alder-021"])
    own = replace(model(), info=model().info.model_copy(update={"site": "Alder"}))
    site_folder(tmp_path, alder().where(few.to_numpy()), own)

    def run(command, *flags):
        given = [command, tmp_path / "model.safetensors", tmp_path / "export.csv", *flags]
        return CliRunner().invoke(teach.app, list(map(str, given)), catch_exceptions=False)

    return run


@pytest.mark.slow
def test_a_report_without_a_model_does_not_wait_for_torch(tmp_path):
    quizzes(12, 2).drop(columns="time").to_csv(tmp_path / "export.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "fedtutor", "report", "export.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines() if line}
    assert "pandas" in imported and "torch" not in imported


def test_predict_gives_each_skill_or_problem_with_its_evidence(run):
    result = run("predict", "--student", "alder-001", "--student", "new", "--json")
    found = json.loads(result.stdout)["students"]
    own = alder().frame.query("student == 'alder-001'")
    assert {row["skill"]: row["answers"] for row in found["alder-001"]} == {
        skill: sum(skill in tags.split("\x1f") for tags in own["skills"])
        for skill in CURRICULUM.skills
    }
    assert {row["level"] for row in found["new"]} == {"not started"}
    assert result.stderr == "'new' has no answers here, and counts as a new student.\n"
    problems = json.loads(run("predict", "--problems", "--json").stdout)["students"]["alder-001"]
    assert sum(row["answers"] for row in problems) == len(own)
    assert re.search(r"\d+% +\d+-\d+ +\d+ +\d+ +practising +\w", run("predict").stdout)


def test_recommend_gives_reasons_and_resources(run, tmp_path):
    write_curriculum(CURRICULUM, tmp_path / "plan.toml", comment="")
    (tmp_path / "help.csv").write_text("skill,title\nmultiply,[bold]Tables\n")
    flags = "--curriculum", tmp_path / "plan.toml", "--resources", tmp_path / "help.csv"
    text = run("recommend", "--student", "new", *flags).stdout
    assert "Multiplication (start). Not started" in text and "- [bold]Tables" in text
    found = json.loads(run("recommend", "--count", "2", "--json").stdout)["students"]
    assert [len(advice["steps"]) for advice in found.values()] == [2, 2, 2]


def test_a_sites_model_brings_its_erasures(run, tmp_path):
    School(None, folder=tmp_path).erase("alder-002")
    assert list(json.loads(run("predict", "--json").stdout)["students"]) == [
        "alder-001",
        "alder-021",
    ]


@pytest.mark.slow
def test_a_report_links_only_to_its_own_files_and_can_hide_every_id(run, tmp_path):
    out = tmp_path / "report"
    found = json.loads(run("report", "--out", out, "--json").stdout)
    assert {name: room["students"] for name, room in found["classes"].items()} == {
        "class-1": 2,
        "class-2": 1,
    }
    for flags in ((), ("--hide-names", "--class", "class-2", "--force")):
        run("report", "--out", out, *flags)
        text = "".join(path.read_text() for path in out.iterdir())
        assert set(re.findall(r'(?:href|src)="([^#].*?)"', text)) | {"report.json"} == {
            path.name for path in out.iterdir()
        }
        assert ("alder-0" in text) == (not flags)


def test_a_report_refuses_an_unknown_class_and_spares_other_files(run, tmp_path):
    with pytest.raises(InputError, match="no class '9z'; the classes include 'class-1', 'class-2'"):
        run("report", "--class", "9z")
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html is not from an earlier run"):
        run("report", "--out", tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.slow
def test_a_report_replaces_only_an_unedited_run_of_the_same_report(run, tmp_path):
    out = tmp_path / "report"
    run("report", "--out", out)
    (out / "class-1-notes.html").write_text("mine")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InputError, match="--force"):
        run("report", "--out", out, "--class", "class-2")
    run("report", "--out", out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
    (out / "class-1.csv").write_text("with a teacher's notes")
    with pytest.raises(InputError, match=r"class-1\.csv is not from"):
        run("report", "--out", out)
    run("report", "--out", out, "--force")
    assert (out / "class-1-notes.html").read_text() == "mine"


def test_attention_and_questions_give_their_keys_with_a_model(run):
    students = json.loads(run("attention", "--json", "--class", "class-1").stdout)["students"]
    assert len(students) == 2 and {"student", "risk", "listed", "reasons"} <= students[0].keys()
    first = json.loads(run("questions", "--json").stdout)["questions"][0]
    assert {"problem", "students", "right", "flags"} <= first.keys() and 0 < first["federation"] < 1


@pytest.mark.slow
def test_moodle_quizzes_alone_give_names_topics_and_a_miskeyed_question(tmp_path):
    frame = quizzes(60, 4)
    frame["correct"] ^= frame["problem"] == "q12"
    frame.loc[frame["student"] == "s30", "correct"] = False
    header = "Surname,First name,Email address,State,Started on,Completed,Time taken,Grade/10.00,"
    header += ",".join(f"Q. {n} /1.00" for n in range(1, 11))
    for quiz, own in frame.groupby("assignment"):
        marks = own.groupby("student")["correct"].agg(lambda c: ",".join(f"{x:d}" for x in c))
        sitting = f"Finished,-,{quiz[-1]} March 2025 10:00 AM,5 mins,5.00"
        lines = [f"Ng,Kim {who},{who}@example.org,{sitting},{row}" for who, row in marks.items()]
        saved(tmp_path / "quizzes", "\n".join([header, *lines]), f"{quiz}-grades.csv")

    def run(command, *flags):
        given = [command, str(tmp_path / "quizzes"), *flags]
        return CliRunner().invoke(teach.app, given, catch_exceptions=False).stdout

    assert "1. Kim s30 Ng\n     Failing broadly. Got none of 39" in run("attention")
    assert re.search(r"Quiz 2/Q. 3 looks miskeyed", run("questions"))
    run("report", "--out", str(tmp_path / "report"))
    page = (tmp_path / "report" / "index.html").read_text()
    assert "Kim s30 Ng" in page and "60 students working on 4 topics" in page


def test_a_model_without_data_is_refused():
    with pytest.raises(InputError, match="Give DATA, or MODEL and then DATA"):
        CliRunner().invoke(teach.app, ["attention", "model.safetensors"], catch_exceptions=False)
