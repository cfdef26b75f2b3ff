"""The real service, through any sequence of events, beside a simple model of what it should hold.

Set FEDTUTOR_SEQUENCES to try more of them.
"""

import io
import os
import signal
import time
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from random import Random
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from fedtutor_client.answers.class_ids import class_scoped_id
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.backup import SITE
from fedtutor_client.folder import JOURNAL_FILE, SiteHome
from fedtutor_client.web import service
from fedtutor_common.runtime import backups
from tests.support.interrupted import interrupted
from tests.support.serving import ready, served, token, until
from tests.support.teaching import Person, book
from tests.support.tutoring import holding, model, site_folder, table

STUDENTS = ["pupil-ann", "pupil-bob", "pupil-cat", "pupil-dan"]
CLASSES = ["c0", "c1"]
ROOMS = [*CLASSES, None]
ACCOUNTS = {student: f"{number}@lms.example" for number, student in enumerate(STUDENTS)}
"""Their ids at a second source, which the roster links."""
NEXT_YEAR = 3000
"""The day on which five new students take over the first class."""
RETRIER = "pupil-eve"
"""She is only in the export. Her rows have no id, and come as pairs of tries with one time."""
OWN_PUPIL = "Own Pupil"
"""Each class has one of this name, who is only in its teacher's files."""


class Given(NamedTuple):
    """An answer. Each has a day of its own, from which its id and time follow."""

    day: int
    student: str
    correct: bool
    room: str | None

    @property
    def time(self):
        return 10**9 + self.day * 2 * 86_400

    def sent(self, student=None):
        cells = {"id": f"a{self.day}", "student": student or self.student, "correct": self.correct}
        return cells | {
            "problem": "area-01",
            "skills": "area",
            "time": self.time,
            "class": self.room,
        }


@dataclass
class Recorded:
    """What the journal should hold."""

    posted: set = field(default_factory=set)
    marks: dict = field(default_factory=dict)
    """None for an answer that was deleted."""
    erased: set = field(default_factory=set)
    deleted_tries: set = field(default_factory=set)


@dataclass
class Uploaded:
    id: str
    quiz: str
    marks: list
    counts: bool = True


class Service:
    def __init__(self, folder, running, seed):
        self.folder, self.running, self.rng = folder, running, Random(seed)
        self.with_ids, self.versions = seed % 2, count(1)
        self.days = self.rng.sample(range(2000), 2000)
        self.exported, self.recorded, self.roster = set(), Recorded(), {}
        self.tries, self.shift, self.newcomers = {Given(1, RETRIER, n, None) for n in (0, 1)}, 0, []
        self.backups, self.teachers, self.revoked = [], {}, []
        site_folder(folder, table(student=["x"], correct=True, skills="area"), model())
        self.write_roster()
        self.write_export()
        self.start()
        self.teachers = {name: token(folder, name, [name]) for name in CLASSES}
        self.editors = {
            name: self.head.colleague(f"editor {name}", name).headers for name in CLASSES
        }
        self.files, self.omitted = {name: [] for name in CLASSES}, {name: {} for name in CLASSES}
        self.back_up()

    @property
    def head(self):
        return Person(self.client, service.admin_token(self.folder), self.folder)

    def editor(self, room):
        person = self.head
        person.headers = self.editors[room]
        return person

    def start(self):
        serving = served(self.folder, roster=self.folder / "roster.csv")
        self.client, _ = self.running.enter_context(serving)
        ready(self.client)

    def write(self, name, lines):
        (draft := self.folder / "draft.csv").write_text("\n".join(lines))
        os.utime(draft, (time.time() - 60,) * 2)
        draft.replace(self.folder / name)

    def write_export(self):
        """A marker student's one answer shows which export the service has taken up."""
        marker = Given(next(self.versions), "marker", True, None)
        first = "answer_id" if self.with_ids else "remark"
        lines = [f"{first},student_id,problem_id,skill,correct,timestamp,class"]
        for a in sorted([marker, *self.exported, *self.newcomers]):
            id = f"{'m' if a is marker else 'a'}{a.day}"
            lines.append(f"{id},{a.student},area-01,area,{a.correct:d},{a.time},{a.room or ''}")
        for a in sorted(self.tries):
            lines.append(f",{RETRIER},area-01,area,{a.correct:d},{a.time + self.shift},")
        self.write("export.csv", lines)
        return marker

    def write_roster(self):
        name = f"version {next(self.versions)}"
        lines = (f"{s},{s},{self.roster.get(s, '')},{ACCOUNTS[s]}" for s in STUDENTS)
        self.write("roster.csv", ["student_id,name,class,other_id", f"marker,{name},,", *lines])
        return name

    def new(self):
        rng, students = self.rng, sorted(set(STUDENTS) - self.recorded.erased)
        return [
            Given(self.days.pop(), rng.choice(students), rng.random() < 0.5, rng.choice(ROOMS))
            for _ in range(rng.randint(1, 4))
        ]

    def some(self, answers, most):
        return self.rng.sample(sorted(answers), min(most, len(answers)))

    def expected(self, student):
        """The student's answers that count, in time order, each with its outcome."""
        recorded = self.recorded
        own = sorted(a for a in self.exported | recorded.posted if a.student == student)
        marked = [(a, recorded.marks.get(a, a.correct)) for a in own]
        return [pair for pair in marked if pair[1] is not None and student not in recorded.erased]

    def class_of(self, student):
        if self.roster and student not in self.recorded.erased:
            return self.roster.get(student)
        room = next((a.room for a, _ in self.expected(student)[::-1] if a.room), None)
        return None if self.newcomers and room == CLASSES[0] else room

    def either_id(self, student):
        return self.rng.choice([student, ACCOUNTS[student]])

    def listed(self, student):
        items = self.client.get(f"/v1/students/{student}/answers?limit=1000").json()["items"]
        return {datetime.fromisoformat(each["time"]).timestamp(): each for each in items}

    def post(self):
        """New answers in any order, with a retry and a copy of an exported one among them."""
        recorded = self.recorded
        copies = self.exported - recorded.marks.keys()
        batch = self.new() + self.some(recorded.posted, 1) + self.some(copies, 1)
        sent = [a.sent(self.either_id(a.student)) for a in batch]
        reply = self.client.post("/v1/answers", json=sent)
        if any(a.student in recorded.erased for a in batch):
            assert reply.status_code == 410
            return
        for given, receipt in zip(batch, reply.raise_for_status().json(), strict=True):
            assert receipt["new"] == (given not in recorded.posted)
            recorded.posted.add(given)

    def post_a_batch_that_reuses_an_id(self):
        for taken in self.some(self.recorded.posted, 1):
            batch = [*self.new(), taken._replace(correct=not taken.correct)]
            reply = self.client.post("/v1/answers", json=[a.sent() for a in batch])
            assert reply.status_code == (410 if taken.student in self.recorded.erased else 409)

    def revise(self):
        student = self.rng.choice(STUDENTS)
        for given, right in self.some(self.expected(student), 1):
            mark = self.rng.choice([not right, None])
            id = self.listed(student)[given.time]["id"]
            path = f"/v1/answers/{id}?student={self.either_id(student)}"
            method, body = ("DELETE", None) if mark is None else ("PATCH", {"correct": mark})
            assert self.client.request(method, path, json=body).status_code == 204
            self.recorded.marks[given] = mark

    def new_export(self):
        """It gains new answers and copies of posted ones, and drops some old rows."""
        self.exported = {*self.new(), *self.some(self.exported | self.recorded.posted, 30)[2:]}
        self.take_up_export()

    def take_up_export(self):
        marker = self.write_export()
        until(lambda: marker.time in self.listed("marker"))

    def begin_next_year(self):
        """Last year's students then each send an answer that names no class."""
        self.newcomers = [Given(NEXT_YEAR + n, f"new-{n}", True, CLASSES[0]) for n in range(5)]
        self.take_up_export()
        for student in sorted(set(STUDENTS) - self.recorded.erased):
            late = Given(NEXT_YEAR + 9 + STUDENTS.index(student), student, True, None)
            self.client.post("/v1/answers", json=late.sent()).raise_for_status()
            self.recorded.posted.add(late)

    def listed_tries(self):
        items = self.client.get(f"/v1/students/{RETRIER}/answers").json()["items"]
        moments = (datetime.fromisoformat(each["time"]).timestamp() - self.shift for each in items)
        return [(at, each["correct"], each["id"]) for at, each in zip(moments, items, strict=True)]

    def delete_a_try(self):
        for given in self.some(self.tries - self.recorded.deleted_tries, 1):
            (id,) = (
                each[2] for each in self.listed_tries() if each[:2] == (given.time, given.correct)
            )
            self.client.delete(f"/v1/answers/{id}?student={RETRIER}").raise_for_status()
            self.recorded.deleted_tries.add(given)

    def export_tries_anew(self):
        """The source removes one that was deleted, gains a pair, and changes its time zone."""
        self.tries -= set(self.some(self.tries & self.recorded.deleted_tries, 1))
        day, self.shift = self.days.pop() + 2, self.rng.choice([-3600, 0, 3600])
        self.tries |= {Given(day, RETRIER, correct, None) for correct in (0, 1)}
        self.take_up_export()

    def new_roster(self):
        """Every other one has no classes."""
        listed = [] if self.roster else self.some(STUDENTS, 3)
        self.roster = {student: self.rng.choice(CLASSES) for student in listed}
        name = self.write_roster()
        until(lambda: name in self.client.get("/v1/students").text)

    def erase(self):
        student = self.rng.choice(STUDENTS[:2])
        path = f"/v1/students/{self.either_id(student)}"
        until(lambda: self.client.delete(path).status_code == 200)
        self.recorded.erased.add(student)

    def upload(self):
        """A quiz, or a new copy of one. It also names students who are not in the class."""
        room, quiz = self.rng.choice(CLASSES), self.rng.choice(["first", "second"])
        marks = [self.rng.randint(0, 1) for _ in range(2)]
        strangers = [student for student in STUDENTS if self.class_of(student) != room]
        rows = (f"{who},{marks[0]},{marks[1]}" for who in [OWN_PUPIL, *strangers])
        reply = self.editor(room).put(f"{room} {quiz}.csv", book(*rows, header="Student,Q1,Q2"))
        self.files[room].append(Uploaded(reply.raise_for_status().json()["id"], quiz, marks))

    def remove_or_put_back_a_file(self):
        room, other = self.rng.sample(CLASSES, 2)
        for file in self.rng.sample(self.files[room], min(1, len(self.files[room]))):
            action = "undo" if file.counts else "put back"
            for name in CLASSES:
                assert self.editor(other).edit(name, action, id=file.id).status_code == 404
            assert self.editor(room).edit(room, action, id=file.id).status_code == 303
            file.counts = not file.counts

    def leave_out_a_question_or_undo_that(self):
        room = self.rng.choice(CLASSES)
        editor, omitted = self.editor(room), self.omitted[room]
        for quiz in self.some({each.quiz for each in self.files[room] if each.counts}, 1):
            if quiz in omitted:
                assert editor.edit(room, "undo", id=omitted.pop(quiz)).status_code == 303
            else:
                reply = editor.edit(room, "leave out", problem=f"{room} {quiz}/Q. 1")
                omitted[quiz] = reply.headers["location"].partition("done=")[2]

    def write_a_note(self):
        """It names its student, so a file that kept it after an erasure would be found."""
        for student in self.some({s for s in STUDENTS if self.class_of(s)}, 1):
            room = self.class_of(student)
            with closing(Journal(self.folder)) as journal:
                key = journal.pseudonym(student, "link")[:16]
            other = next(name for name in CLASSES if name != room)
            for name, status in (other, 404), (room, 303):
                reply = self.editor(name).edit(name, "note", student=key, text=f"On {student}")
                assert reply.status_code == status

    def each_class_has_the_latest_copy_of_each_of_its_quizzes(self):
        frame = load_attempts(SiteHome(self.folder)).frame
        for room, other in CLASSES, CLASSES[::-1]:
            latest = {each.quiz: each.marks for each in self.files[room] if each.counts}
            expected = {
                f"{room} {quiz}/Q. {number}": bool(mark)
                for quiz, marks in latest.items()
                for number, mark in enumerate(marks, start=1)
                if number == 2 or quiz not in self.omitted[room]
            }
            path = f"v1/students/{class_scoped_id(room, OWN_PUPIL)}/answers"
            found = self.head.get(path).json()["items"]
            assert {each["problem"]: each["correct"] for each in found} == expected
            assert (frame["student"] == class_scoped_id(room, OWN_PUPIL)).sum() == len(expected)
            assert self.editor(other).get(path).status_code == 403
            assert len(self.editor(room).files()) == len(self.files[room])

    def replace_token(self):
        name = self.rng.choice(CLASSES)
        self.revoked.append(self.teachers[name])
        self.teachers[name] = token(self.folder, name, [name])

    def restart(self):
        self.running.close()
        self.start()

    def back_up(self):
        backups.back_up(SITE, self.folder, packed := io.BytesIO())
        self.backups.append((packed, deepcopy(self.recorded)))

    def kill_a_backup_and_erase(self):
        file = self.folder.with_name(f"{self.folder.name}.zip")
        interrupted(signal.SIGKILL, "site", "backup", file, "--dir", self.folder)
        self.erase()

    def restore(self, journal_lost=False):
        packed, then = self.rng.choice(self.backups)
        self.running.close()
        if journal_lost:
            (self.folder / JOURNAL_FILE).unlink()
            self.recorded = Recorded()
        notes = backups.restore(SITE, packed, self.folder).notes
        assert journal_lost == any("erased" in note.text for note in notes if not note.known)
        now = self.recorded
        self.recorded = Recorded(
            then.posted | now.posted,
            then.marks | now.marks,
            then.erased | now.erased,
            then.deleted_tries | now.deleted_tries,
        )
        self.start()

    def restore_after_losing_the_journal(self):
        self.restore(journal_lost=True)

    def each_answer_counts_once_and_only_the_present_teacher_sees_it(self):
        for student in STUDENTS:
            path, own = f"/v1/students/{student}/mastery", self.expected(student)
            for name, headers in (*self.teachers.items(), *self.editors.items()):
                status = self.client.get(path, headers=headers).status_code
                assert status == (200 if name == self.class_of(student) else 403)
            reply = self.client.get(path)
            if student in self.recorded.erased:
                assert reply.status_code == 410
                continue
            area = next(each for each in reply.json() if each["skill"] == "area")
            assert (area["answers"], area["right"]) == (len(own), sum(right for _, right in own))
        standing = sorted(self.tries - self.recorded.deleted_tries)
        assert sorted(e[:2] for e in self.listed_tries()) == [(a.time, a.correct) for a in standing]
        for headers in self.revoked[-2:]:
            assert self.client.get("/v1/model", headers=headers).status_code == 401

    def the_next_run_reads_the_same_and_no_file_holds_an_erased_student(self):
        frame = load_attempts(SiteHome(self.folder)).frame
        for student in STUDENTS:
            found = frame.loc[frame["student"] == student, ["time", "correct"]].to_numpy().tolist()
            assert found == [[a.time, right] for a, right in self.expected(student)]
        assert (frame["student"] == RETRIER).sum() == len(self.tries - self.recorded.deleted_tries)
        erased = [id for student in self.recorded.erased for id in (student, ACCOUNTS[student])]
        assert not (erased and holding(self.folder, *erased))


EVENTS = {
    Service.post: 12,
    Service.post_a_batch_that_reuses_an_id: 2,
    Service.revise: 8,
    Service.new_export: 4,
    Service.delete_a_try: 4,
    Service.export_tries_anew: 3,
    Service.begin_next_year: 1,
    Service.new_roster: 2,
    Service.erase: 2,
    Service.upload: 5,
    Service.remove_or_put_back_a_file: 3,
    Service.leave_out_a_question_or_undo_that: 2,
    Service.write_a_note: 2,
    Service.replace_token: 1,
    Service.restart: 1,
    Service.back_up: 2,
    Service.kill_a_backup_and_erase: 1,
    Service.restore: 2,
    Service.restore_after_losing_the_journal: 1,
}
"""How often each comes in a sequence."""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("FEDTUTOR_SEQUENCES", 2))))
def test_any_sequence_of_events_leaves_what_the_simple_model_has(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(service, "gc", Mock())  # Collecting takes most of a start.
    events = [event for event, times in EVENTS.items() for _ in range(times)]
    with ExitStack() as running:
        school = Service(tmp_path, running, seed)
        for event in school.rng.sample(events, len(events)):
            print(event.__name__)
            event(school)
            school.each_answer_counts_once_and_only_the_present_teacher_sees_it()
            school.each_class_has_the_latest_copy_of_each_of_its_quizzes()
            school.the_next_run_reads_the_same_and_no_file_holds_an_erased_student()
