"""What the table says of a student beside their answers: a name and a group."""

from dataclasses import replace

import pytest

from fedtutor_client.data.exports.partition import into_random_sites
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.exports.writing import write_sites
from tests.support.exports import assert_same, cells, read_text

TABLE = "student_id,name,group,question,correct\n1,Ann,f,Q1,1\n2,=Bo,m,Q1,0\n3,Cy,m,Q1,\n"
EVENTS = "SubjectID,name,group,EventType,ProblemID,Score\n1,Ann,f,Submit,p,1\n2,=Bo,m,Submit,p,0\n"


def test_a_group_is_never_guessed(tmp_path):
    assert "group" not in read_text(tmp_path, TABLE).frame


@pytest.mark.parametrize("text", [TABLE, EVENTS])
def test_names_and_groups_go_with_their_students_and_with_nobody_else(tmp_path, text):
    attempts = read_text(tmp_path, text, columns={"group": "group", "name": "name"})
    assert (attempts.student_names, cells(attempts, "group")) == ({"1": "Ann", "2": "=Bo"}, [*"fm"])
    assert attempts.where(attempts.frame["correct"].to_numpy()).student_names == {"1": "Ann"}
    sites = into_random_sites(attempts, 2)
    for name, path in write_sites(sites, tmp_path / "sites").items():
        again = read(path)
        assert list(again.student_names) == again.ids("student") == sites[name].ids("student")
        assert_same(replace(again, frame=again.frame[list(sites[name].frame)]), sites[name])


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("student,first name,surname,skill,correct\n1,Ann,Lee,k,1\n", {"1": "Ann Lee"}),
        ("student,name,skill,correct\n1,Angles,k,1\n1,Ratios,k,1\n", {}),
        ("Surname,First name,Email address,Grade/1,Q. 1 /1\nLee,Ann,a@s,1,1\n", {"a@s": "Ann Lee"}),
        ("name,id,4: Why?,1.0,n correct,n incorrect\nAnn Lee,1,x,1,1,0\n", {"1": "Ann Lee"}),
    ],
)
def test_names_beside_ids(tmp_path, text, names):
    assert read_text(tmp_path, text).student_names == names


def test_numbered_questions_without_a_quiz_are_in_the_quiz_of_their_file(tmp_path):
    assert cells(read_text(tmp_path, TABLE, "Angles.csv"), "assignment") == ["Angles"] * 2
