"""Following a Moodle, against a stand-in that replies as a real one did."""

import json
import os
import threading
from collections import Counter
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from fedtutor_client.answers.statements import parse_statement, store
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection.sources_check import check_sources
from fedtutor_client.folder import CONFIG_FILE, SiteHome
from fedtutor_client.platforms import following
from fedtutor_client.platforms.connection import PlatformFailed
from fedtutor_client.platforms.moodle import reader, service
from fedtutor_client.platforms.moodle.progress import summary
from fedtutor_client.platforms.registry import Moodle
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import service as web_service
from fedtutor_common.errors import InputError
from tests.support.commands import run
from tests.support.moodle import TOKEN, chosen, essay, question, running, sums, typed
from tests.support.serving import served, token, until
from tests.support.statements import answered
from tests.support.tutoring import holding

pytestmark = pytest.mark.slow

REVIEW = "mod_quiz_get_attempt_review"


class Followed:
    """A school, and the reader of its Moodle."""

    def __init__(self, folder, moodle):
        self.folder, self.moodle, self.open = folder, moodle, ExitStack()
        self.settings = Moodle(address=moodle.address, token=TOKEN, added_at=1)
        (folder / CONFIG_FILE).write_text('name = "Alder"\nhost = "127.0.0.1"\nport = 9\n')
        self.restart()

    def restart(self):
        self.open.close()
        export = SiteHome(self.folder, wait_seconds=0).read_export()
        self.school = self.open.enter_context(School(None, export, folder=self.folder))
        self.reader = reader.MoodleReader(self.school, self.settings, threading.Event())
        self.open.callback(self.reader.close)

    def read(self):
        """One pass, a minute later. Returns its requests."""
        self.moodle.now += 60
        self.moodle.calls.clear()
        self.reader.read()
        self.moodle.now += 5
        return Counter(self.moodle.calls)

    def marks(self, user):
        """They are the same live and for training, and the snapshot has as many."""
        student = self.school.record_id(self.moodle.account(user))
        live = sorted((row.time, row.score) for row in self.school.history(student))
        frame = load_attempts(SiteHome(self.folder, wait_seconds=0)).frame
        own = frame[frame["student"] == student].reindex(columns=["time", "score"])
        assert sorted(own["score"]) == pytest.approx(sorted(score for _, score in live))
        assert len(self.school.snapshot.tables.get(student, ())) == len(live)
        return [round(score, 2) for _, score in live]

    def export(self, name, *sittings):
        """A Grades report, from two hours east of UTC. A sitting is a user, a time and marks."""
        lines = [
            "Last name,First name,Email address,State,Started on,Completed,Time taken,Grade/3.00,"
            "Q. 1 /1.00,Q. 2 /1.00,Q. 3 /1.00"
        ]
        for user, moment, marks in sittings:
            when = f"{datetime.fromtimestamp(moment + 7200, UTC):%d %B %Y %I:%M %p}"
            cells = ",".join(map(str, [sum(marks), *marks]))
            lines.append(f"{user},Pupil,s{user}@school.example,Finished,{when},{when},now,{cells}")
        (path := self.folder / name).write_text("\n".join(lines))
        os.utime(path, (0, 0))
        with (self.folder / CONFIG_FILE).open("a") as config:
            config.write(f'data = "{name}"')
        self.restart()

    def push(self, *sent):
        store(self.school.store.write, {n: parse_statement(each, n) for n, each in enumerate(sent)})


@pytest.fixture
def moodle(monkeypatch):
    monkeypatch.setattr(service, "REQUEST_PAUSE_FACTOR", 0)
    with running() as stand_in:
        stand_in.maths = stand_in.course("M7 & co", [1, 2, 3])
        yield stand_in


@pytest.fixture
def site(tmp_path, moodle):
    followed = Followed(tmp_path, moodle)
    with followed.open:
        yield followed


def follow(site, *more, token=TOKEN):
    words = "site", "follow", "lms", site.moodle.address, "--moodle", "--dir", site.folder, *more
    return run(*words, env={"FEDTUTOR_MOODLE_TOKEN": token})


KINDS = pytest.mark.parametrize(
    "options",
    [{}, {"is_listable": False}, {"separate_groups": True}],
    ids=["listed", "with random questions", "with separate groups"],
)


@KINDS
def test_the_past_comes_and_then_every_change(site, moodle, options):
    moodle.ungrouped = {2}
    moodle.quiz(moodle.maths, "Not sat yet")
    quiz, written = moodle.quiz(moodle.maths, "Sums", **options), essay("Why?", "Because")
    first = moodle.sit(quiz, 1, [*sums(1, 0.5), question(written, None, type="essay")])
    second, begun = (
        moodle.sit(quiz, 2, sums(0, 0)),
        moodle.sit(quiz, 3, sums(None), state="inprogress"),
    )
    moodle.sit(quiz, 99, sums(1, 1), preview=1)
    site.read()
    assert [site.marks(user) for user in (1, 2, 3, 99)] == [[0.5, 1], [0, 0], [], []]
    assert site.school.classes() == {"M7 & co": list(map(moodle.account, (1, 2, 3)))}
    assert site.school.uncounted(site.school.students()).unmarked == 1
    row = site.school.history(moodle.account(1))[0]
    assert (row.response, row.assignment, site.school.snapshot.name_of(row.student)) == (
        "7",
        "Sums",
        "Pupil 1",
    )
    assert site.school.course.sources.export.attempts.wording[row.problem] == "What is 1 + 1?"

    moodle.change(first, [*sums(0.5, 1), question(written, 0.25, type="essay")])
    moodle.change(second, sums(0, 1))
    moodle.change(begun, sums(1, 1), state="finished")
    site.read()
    assert [site.marks(user) for user in (1, 2, 3)] == [[0.25, 0.5, 1], [0, 1], [1, 1]]
    assert site.school.uncounted(site.school.students()).unmarked == 0

    site.restart()
    for id in first, second:
        moodle.delete(id)
    moodle.sit(quiz, 2, sums(1, 0.75))
    moodle.enrolled[moodle.maths][3] = False
    site.read()
    assert [site.marks(user) for user in (1, 2, 3)] == [[], [0.75, 1], [1, 1]]
    assert not site.school.classes_of(moodle.account(3)) and not site.read()[REVIEW]


def test_a_change_that_is_saved_slowly_is_found_and_nothing_is_read_twice(site, moodle):
    quiz = moodle.quiz(moodle.maths, "Sums")
    old = moodle.sit(quiz, 1, sums(0), timemodified=moodle.now - 9000)
    begun = moodle.sit(quiz, 2, sums(None), state="inprogress")
    moodle.sit(quiz, 3, sums(1))
    site.read()
    moodle.change(old, sums(1), timemodified=moodle.now - 30)
    moodle.change(begun, sums(1), state="finished", timemodified=moodle.now - 30)
    assert [site.read()[REVIEW] for _ in range(2)] == [2, 0]
    assert site.marks(1) == site.marks(2) == [1]


def test_a_regrade_of_an_unlisted_quiz_is_found_whole_at_its_first_sitting(
    site, moodle, monkeypatch
):
    monkeypatch.setattr(reader, "ROUND_ROBIN_CHECKS_PER_PASS", 1)
    quiz = moodle.quiz(moodle.maths, "Sums", is_listable=False)
    sittings = [moodle.sit(quiz, user, sums(0)) for user in (1, 2, 3)]
    moodle.now += 3600
    site.read()
    assert site.read()["mod_quiz_get_user_attempts"] == 1
    for id in sittings:
        moodle.change(id, sums(1))
    site.read()
    assert [site.marks(user) for user in (1, 2, 3)] == [[1]] * 3


def test_an_edited_question_takes_the_place_of_the_old_one(site, moodle):
    id = moodle.sit(moodle.quiz(moodle.maths, "Sums"), 1, sums(0))
    for questions, marks in (
        (sums(0), [0]),
        ([question(typed("Mended", ""), 1)], [1]),
        (sums(0.5), [0.5]),
    ):
        moodle.change(id, questions)
        site.read()
        assert site.marks(1) == marks


def test_parallel_courses_share_a_topic_and_a_namesake_in_another_subject_does_not(site, moodle):
    moodle.sit(moodle.quiz(moodle.maths, "Quiz 1"), 1, sums(1))
    moodle.sit(moodle.quiz(moodle.course("M7b", [4]), "Quiz 1"), 4, sums(0))
    moodle.sit(
        moodle.quiz(moodle.course("H7", [1]), "Quiz 1"), 1, [question(typed("When?", ""), 1)]
    )
    site.read()
    assert site.school.course.skills[1:] == ["Quiz 1", "Quiz 1 (H7)"]
    assert len(site.school.questions()) == 2
    assert site.school.classes_of("s1@school.example") == {"M7 & co", "H7"}


def test_after_an_outage_it_goes_on_where_it_was(site, moodle):
    quiz = moodle.quiz(moodle.maths, "Sums")
    for _ in range(70):
        moodle.sit(quiz, 1, sums(1))
    moodle.failing = lambda *_: 503 * (moodle.calls.count(REVIEW) == 60)
    with pytest.raises(PlatformFailed, match="status 503"):
        site.read()
    assert (
        len(site.marks(1)) == 60
        and "9 to read" in summary(site.school.store.journal, site.settings)[0]
    )
    moodle.failing = lambda *_: None
    site.restart()
    assert site.read()[REVIEW] == 10 and len(site.marks(1)) == 70


def test_a_sitting_that_moodle_cannot_show_is_said_and_holds_up_no_other(site, moodle):
    quiz = moodle.quiz(moodle.maths, "Sums")
    broken = moodle.sit(quiz, 1, sums(1))
    moodle.sit(quiz, 2, sums(1))
    moodle.sit(moodle.quiz(moodle.maths, "Later"), 3, sums(1))
    moodle.failing = lambda _, form: 500 * (form.get("attemptid") == str(broken))
    with pytest.raises(PlatformFailed):
        site.read()
    site.read()
    assert [site.marks(user) for user in (1, 2, 3)] == [[], [1], [1]]
    assert "fails to show 1 sitting" in summary(site.school.store.journal, site.settings)[1]
    moodle.failing = lambda *_: None
    for _ in range(2):
        site.read()
    assert site.marks(1) == [1]


def test_a_lost_capability_or_quiz_deletes_nothing(site, moodle):
    quiz = moodle.quiz(moodle.maths, "Sums")
    moodle.quiz(moodle.maths, "Other")
    moodle.sit(quiz, 1, sums(1))
    site.read()
    moodle.capabilities.remove("mod/quiz:viewreports")
    site.read()
    assert "lacks mod/quiz:viewreports" in summary(site.school.store.journal, site.settings)[1]
    del moodle.quizzes[quiz]
    site.read()
    assert site.marks(1) == [1]


def test_the_schools_own_corrections_stand_until_moodle_changes_that_mark(site, moodle):
    id = moodle.sit(moodle.quiz(moodle.maths, "Sums"), 1, sums(0, 0, 0))
    site.read()
    kept, regraded, deleted = site.school.answers(student := "s1@school.example")
    for each in kept, regraded:
        site.school.correct_answer(student, each.id, score=0.25)
    site.school.delete_answer(student, deleted.id)
    moodle.change(id, sums(0, 1, 1))
    site.read()
    assert site.marks(1) == [0.25, 1]


def test_a_key_that_is_corrected_in_moodle_is_the_one_that_teachers_see(site, moodle):
    def sitting(put, key):
        shown = chosen("Half of 8?", "246", put)
        return [question(shown, int(put == key), type="multichoice", key=key)]

    quiz, responses = moodle.quiz(moodle.maths, "Sums"), {1: "2", 2: "4", 3: "6"}
    sittings = {moodle.sit(quiz, user, sitting(put, "2")): put for user, put in responses.items()}
    site.read()
    (answer,) = site.school.answers(student := moodle.account(3))
    site.school.correct_answer(student, answer.id, score=0.25)
    for id, put in sittings.items():
        moodle.change(id, sitting(put, "4"))
    site.read()
    assert [site.marks(user) for user in responses] == [[0], [1], [0.25]]
    site.school.correct_answer(student, answer.id, score=0.5)
    site.restart()
    (report,) = site.school.questions()
    assert (report.name, report.key) == ("Half of 8?", "4")
    course = site.school.course
    assert course.bank_question(course.problem_numbers[report.problem]).options == tuple("246")


def test_an_erased_student_stays_erased_under_every_id(site, moodle):
    quiz = moodle.quiz(moodle.maths, "Sums")
    sittings = [
        moodle.sit(quiz, user, [question(typed("Q", f"own words {user}"), 1)]) for user in (1, 2, 3)
    ]
    del moodle.enrolled[moodle.maths][3]
    site.push(answered(1, 1, home=moodle.address))
    for user in 1, 3:
        site.school.erase(f"s{user}@school.example")
    site.read()
    assert site.school.erase("s2@school.example")
    moodle.enrolled[moodle.maths][3] = True
    for id in sittings:
        moodle.change(id, moodle.sittings[id][1])
    site.read()
    site.school.store.do_background_work()
    assert not site.school.students() and not site.read()[REVIEW]
    assert not holding(site.folder, "own words", "school.example", "Pupil", "@127.0.0.1")


def test_a_sitting_waits_until_its_student_is_enrolled(site, moodle):
    moodle.sit(moodle.quiz(moodle.maths, "Sums"), 4, sums(1))
    site.read()
    assert "1 by people not enrolled" in summary(site.school.store.journal, site.settings)[0]
    assert not site.read()[REVIEW]
    moodle.enrolled[moodle.maths][4] = True
    site.read()
    assert site.marks(4) == [1]


@pytest.mark.parametrize("file", ["M7  co-Sums-grades.csv", "week 3.csv"])
def test_a_sitting_by_export_plug_in_and_web_service_counts_once(site, moodle, file):
    quiz, then = moodle.quiz(moodle.maths, "Sums"), moodle.now
    first = moodle.sit(quiz, 1, sums(1, 0, 0.5))
    moodle.sit(quiz, 1, sums(1, 1, 1), timefinish=then + 400)
    site.export(
        file, (1, then, [1, 0, 0.5]), (1, then - 5 * 86_400, [0, 0, 0]), (8, then, [1, 1, 0])
    )
    stamp = {"timestamp": datetime.fromtimestamp(then, UTC).isoformat()}
    site.push(*(answered(n, 1, n, 1, moodle.address) | stamp for n in (1, 2)))
    assert sorted(site.school.students()) == ["s1@school.example", "s8@school.example"]
    (said,) = check_sources(SiteHome(site.folder))
    assert said.remedy and f"'{moodle.account(1)}' and 's1@school.example'" in said.detail

    site.read()
    assert site.school.record_id(moodle.account(1)) == "s1@school.example"
    assert site.marks(1) == [0, 0, 0, 0, 0.5, 1, 1, 1, 1] and len(site.school.students()) == 4
    assert not list(check_sources(SiteHome(site.folder)))
    moodle.delete(first)
    site.read()
    site.restart()
    assert site.marks(1) == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    "capability",
    [
        *("webservice/rest:use", "moodle/course:view", "moodle/course:enrolreview"),
        *("moodle/course:useremail", "moodle/grade:viewhidden", "moodle/role:review"),
        *("moodle/site:accessallgroups", "moodle/user:viewdetails"),
        *("mod/quiz:view", "mod/quiz:viewreports"),
    ],
)
def test_a_capability_that_the_token_lacks_is_named(site, moodle, capability):
    for number in range(6):
        moodle.quiz(moodle.maths, f"Week {number}")
    moodle.sit(
        moodle.quiz(moodle.maths, "Sums", separate_groups=True, hides_marks=True), 1, sums(1)
    )
    moodle.capabilities.remove(capability)
    with pytest.raises(InputError, match=f"{capability}[ ,.]"):
        follow(site)
    assert not run("site", "follow", "--dir", site.folder).stdout


def test_a_wrong_token_function_or_address_is_named(site, moodle):
    moodle.quiz(moodle.maths, "Sums")
    with pytest.raises(InputError, match="does not know the token"):
        follow(site, token="wrong")
    with pytest.raises(InputError, match="lacks moodle/user:viewalldetails"):
        follow(site, "--student-id", "username")
    with pytest.raises(InputError, match="404; give the address that browsers use"):
        run(
            "site",
            "follow",
            "lms",
            f"{moodle.address}/my",
            "--moodle",
            "--dir",
            site.folder,
            env={"FEDTUTOR_MOODLE_TOKEN": TOKEN},
        )
    moodle.functions.remove("mod_quiz_get_user_attempts")
    with pytest.raises(InputError, match="lacks the functions mod_quiz_get_user_quiz_attempts or"):
        follow(site)
    moodle.functions.append("mod_quiz_get_user_quiz_attempts")  # As Moodle 5 has it.
    assert "shows 1 quiz in 1 course" in follow(site).stdout


def test_after_each_reply_moodle_rests_for_as_long_as_it_took(moodle, monkeypatch):
    monkeypatch.setattr(service, "REQUEST_PAUSE_FACTOR", 1)
    monkeypatch.setattr(service, "time", Mock(monotonic=Mock(side_effect=[0, 0, 3, 4, 6, 6])))
    stop = Mock(wait=Mock(return_value=False))
    with closing(
        service.Service(Moodle(address=moodle.address, token=TOKEN, added_at=1), stop)
    ) as web:
        for _ in range(2):
            web.check_functions()
    assert [call.args for call in stop.wait.call_args_list] == [(0,), (2,)]


def test_the_server_follows_and_a_teachers_token_opens_the_course(site, moodle, monkeypatch):
    monkeypatch.setattr(web_service, "gc", Mock())
    for module, name in (
        (reader, "MOODLE_POLL_SECONDS"),
        (following, "REGISTRY_POLL_SECONDS"),
        (following, "RETRY_SECONDS"),
    ):
        monkeypatch.setattr(module, name, 0.05)
    moodle.sit(moodle.quiz(moodle.maths, "Sums"), 1, sums(1, 0))
    teacher, path = (
        token(site.folder, "maths", ["M7 & co"]),
        "/v1/students/s1@school.example/answers",
    )

    def listed():
        return run("site", "follow", "--dir", site.folder).stdout

    with served(site.folder) as (client, _):
        follow(site)
        until(lambda: "read up to" in listed() and ", 1 sitting." in listed())
        assert len(client.get(path, headers=teacher).json()["items"]) == 2
        moodle.failing = lambda *_: 502
        until(lambda: "status 502" in listed())
        assert [bool(each.remedy) for each in check_sources(SiteHome(site.folder))] == [True]
        run("site", "follow", "lms", "--remove", "--dir", site.folder)
        assert client.get(path, headers=teacher).status_code == 403
        assert len(client.get(path).json()["items"]) == 2


@pytest.mark.parametrize("sat", [1, pytest.param(50, marks=pytest.mark.soak)])
@pytest.mark.parametrize("is_listable", [True, False])
@pytest.mark.timeout(3600)
def test_with_2000_students_and_50_quizzes_a_pass_with_nothing_new_is_short(
    site, moodle, sat, is_listable
):
    """Each student has sat `sat` of the quizzes. The last may have random questions."""
    course, questions = moodle.course("Year", users := range(10, 2010)), sums(1, 0)
    quizzes = [
        moodle.quiz(course, f"Quiz {n}", is_listable=is_listable or n < 49) for n in range(50)
    ]
    for user in users:
        for turn in range(sat):
            moodle.sit(quizzes[(user + turn) % 50], user, questions)
    moodle.now += 3600
    first, second = site.read().total(), site.read().total()
    print(json.dumps({"first": first, "second": second}))
    assert len(site.school.snapshot.all_answers) == 2 * 2000 * sat and second < first / 10
