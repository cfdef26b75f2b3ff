"""A school's own spellings of students, questions and files."""

from dataclasses import replace

import pytest

from fedtutor import Answer, School, simulate
from fedtutor_client.data.options import ReadOptions
from tests.support.exports import saved


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Thirty pupils sat a Moodle quiz whose first question is easy and whose second is hard."""
    folder = tmp_path_factory.mktemp("school")
    rows = "".join(f"Pupil{n}@School.org,1.00,0.00\n" for n in range(30))
    for term in "autumn", "spring":
        saved(folder / term, "Email address,Q. 1 /1.00,Q. 2 /1.00\n" + rows, "MA-Angles-grades.csv")
    simulate(folder / "autumn", rounds=3, out=folder)
    return folder


def test_a_simulated_model_knows_its_quizzes_in_a_folder_of_another_name(folder):
    with School.open(folder / "model.safetensors", folder / "spring") as school:
        easy, hard = school.problem_chances("new")
        assert school.problem_chances("new", easy.problem) == [
            replace(easy, chance=pytest.approx(easy.chance))
        ]
    assert easy.known_to_model and easy.chance > 0.5 > hard.chance


def test_an_address_in_any_letter_case_is_named_recorded_and_erased(folder):
    roster = saved(folder, "email,name\nPUPIL1@school.org,Иван\n".encode("cp1251"), "roster.csv")
    files = folder / "model.safetensors", folder / "autumn"
    with School.open(*files, roster=str(roster), options=ReadOptions(encoding="cp1251")) as school:
        assert school.snapshot.name_of("pupil1@school.org") == "Иван"
        school.record(Answer(id="1", student="Pupil1@School.org", problem="p", correct=True))
        assert len(school.history("pupil1@SCHOOL.org")) == 3
        school.erase("Pupil1@School.org")
        assert len(school.students()) == 29 and not school.history("pupil1@school.org")


def test_a_curriculum_roster_or_model_that_matches_nothing_is_pointed_out(folder, caplog):
    export = saved(folder, "student,skill,correct\na,fractions,1\n")
    roster = saved(folder, "id,name\nz,Z\n", "others.csv")
    curriculum = saved(folder, "[skills.Fractions]\n", "curriculum.toml")
    School.open(folder / "model.safetensors", export, roster=roster, curriculum=str(curriculum))
    for source in "model", "curriculum", "roster":
        assert f"The {source} has none of" in caplog.text


def test_a_question_known_by_its_text_counts_once_and_is_shown_as_text(folder):
    export = saved(folder, "student,question,correct,timestamp\na,What is 1+2?,0,2025-03-14 09:00")
    with School.open(folder / "model.safetensors", export) as school:
        given = {"student": "a", "correct": False, "time": "2025-03-14T09:00Z"}
        school.record(Answer(id="1", problem="What is 1+2?", **given))
        school.record(Answer(id="2", problem="What is 5+2?", **given))
        assert [row.problem[:5] for row in school.history("a")] == ["text-", "text-"]
        assert "What is 1+2?" in [mastery.name for mastery in school.mastery("a")]
