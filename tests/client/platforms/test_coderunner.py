"""CodeRunner's questions in a followed Moodle."""

import json
from contextlib import closing

from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.folder import CONFIG_FILE, SiteHome
from fedtutor_client.platforms.moodle import service
from fedtutor_client.platforms.moodle.progress import summary
from fedtutor_client.platforms.moodle.review import questions_in
from tests.client.platforms.test_moodle import Followed
from tests.support.moodle import coderunner, running

RIGHT, WRONG = "def double(n):\n    return n << 1", "def double(n):\n    return n < 1"
STEPS = (
    (f"Prechecked: {WRONG}", "Precheck results", ""),
    ("Submit: " + WRONG.replace("\n", "\r\n"), "Incorrect", "0.00"),
    ("Submit: ", "Incomplete answer", "0.00"),
    ("Saved: def", "Not complete", "0.00"),
    ("Submit: double = abs", "Partially correct", "0.45"),
    (f"Submit: {RIGHT}", "Correct", "0.80"),
)


def read(question):
    return questions_in({"questions": [question | {"slot": 1}]})[0]


def test_each_check_is_a_try_and_a_penalty_does_not_make_a_working_program_wrong(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(service, "REQUEST_PAUSE_FACTOR", 0)
    with running() as moodle, closing((site := Followed(tmp_path, moodle)).open):
        quiz, end = moodle.quiz(moodle.course("CS1", [1]), "Lab"), moodle.now
        moodle.sit(quiz, 1, [coderunner(RIGHT, "0.80", *STEPS, finished_at=end)])
        site.read()
        assert site.marks(1) == [0, 0.45, 1]
        assert 'language = "python"' in summary(site.school.store.journal, site.settings)[1]
        with (tmp_path / CONFIG_FILE).open("a") as config:
            config.write('[read]\nlanguage = "python"\n')
        site.restart()
        site.read()
        assert not summary(site.school.store.journal, site.settings)[1]
        attempts = load_attempts(SiteHome(tmp_path, wait_seconds=0))
        assert attempts.language == site.school.course.language == "python"
        assert attempts.frame["code"].tolist() == [WRONG, "double = abs", RIGHT]
        assert attempts.frame["time"].tolist() == [end - 300, end - 120, end]


def test_a_last_program_that_does_not_compile_has_its_message_and_the_solution_is_no_key():
    error = "SyntaxError: expected ':'"
    found = read(coderunner("def", "0.80", *STEPS, state="gradedwrong", error=error))
    assert (found.wording, found.key, found.mark) == ("Write double(n).", "", 0)
    assert found.programs[1:3] == ("def", error) and found.programs.earlier[-1].code == RIGHT


def test_in_another_language_only_the_last_program_is_read():
    found = read(coderunner(RIGHT, "0,90", (f"Absenden: {WRONG}", "Falsch", "0,00")))
    assert (found.mark, found.programs.code, found.programs.earlier) == (1, RIGHT, [])


def test_the_scratchpads_program_is_unwrapped_and_starter_code_is_nobodys():
    wrapped = json.dumps({"answer_code": [RIGHT], "test_code": ["print(1)"]})
    assert read(coderunner(wrapped, "1.00")).programs.code == RIGHT
    assert read(coderunner("# Write here", "0.00", state="gaveup")).programs.code is None
