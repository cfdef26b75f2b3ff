"""The real service, through any sequence of events, beside a simple model of what it should hold.

Set FEDTUTOR_FUZZ_EXAMPLES to try more sequences.
"""

import io
import os
import time
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fedtutor_client.answers.journal import load_attempts
from fedtutor_client.backup import SITE
from fedtutor_client.folder import JOURNAL_FILE, SiteHome
from fedtutor_client.web import service
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.runtime import backups
from tests.support.serving import ready, served, token, until
from tests.support.tutoring import holding, model, site_folder, table

STUDENTS = ["pupil-ann", "pupil-bob", "pupil-cat", "pupil-dan"]
CLASSES = ["c0", "c1"]


class Given(NamedTuple):
    """An answer. Each has a day of its own, from which its id and time follow."""

    day: int
    student: str
    correct: bool
    room: str | None

    @property
    def time(self):
        return 10**9 + self.day * 2 * 86_400

    def sent(self):
        cells = {"id": f"a{self.day}", "student": self.student, "correct": self.correct}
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


students, rooms = st.sampled_from(STUDENTS), st.sampled_from([*CLASSES, None])
answers = st.lists(
    st.builds(Given, st.integers(0, 400), students, st.booleans(), rooms), max_size=6
)


class Service(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.whole, self.running, self.versions = ExitStack(), ExitStack(), count(1)
        self.whole.enter_context(patch.object(service, "gc"))  # Collecting takes most of a start.
        self.folder = Path(self.whole.enter_context(TemporaryDirectory()))
        self.given, self.exported, self.recorded, self.roster = {}, set(), Recorded(), {}
        self.backups, self.teachers, self.revoked = [], {}, []

    @initialize(with_ids=st.booleans())
    def open(self, with_ids):
        self.with_ids = with_ids
        site_folder(self.folder, table(student=["x"], correct=True, skills="area"), model())
        self.write_roster()
        self.write_export()
        self.start()
        for name in CLASSES:
            self.replace_token(name)
        self.back_up()

    def teardown(self):
        self.running.close()
        self.whole.close()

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
        for a in sorted([marker, *self.exported]):
            id = f"{'m' if a is marker else 'a'}{a.day}"
            lines.append(f"{id},{a.student},area-01,area,{a.correct:d},{a.time},{a.room or ''}")
        self.write("export.csv", lines)
        return marker

    def write_roster(self):
        name = f"version {next(self.versions)}"
        lines = (f"{student},,{room}" for student, room in self.roster.items())
        self.write("roster.csv", ["student_id,name,class", f"marker,{name},", *lines])
        return name

    def new(self, drawn):
        return [self.given.setdefault(a.day, a) for a in drawn if a.day not in self.given]

    def expected(self, student):
        """The student's answers that count, in time order, each with its outcome."""
        recorded = self.recorded
        own = sorted(a for a in self.exported | recorded.posted if a.student == student)
        marked = [(a, recorded.marks.get(a, a.correct)) for a in own]
        return [pair for pair in marked if pair[1] is not None and student not in recorded.erased]

    def class_of(self, student):
        if self.roster and student not in self.recorded.erased:
            return self.roster.get(student)
        return next((a.room for a, _ in self.expected(student)[::-1] if a.room), None)

    def listed(self, student):
        items = self.client.get(f"/v1/students/{student}/answers?limit=1000").json()["items"]
        return {datetime.fromisoformat(each["time"]).timestamp(): each for each in items}

    @rule(drawn=answers, data=st.data())
    def post(self, drawn, data):
        """New answers in any order, with retries and copies of exported ones among them."""
        recorded = self.recorded
        known = sorted(recorded.posted | (self.exported - recorded.marks.keys()))
        batch = (
            self.new(drawn) + data.draw(st.lists(st.sampled_from(known), max_size=2))
            if known
            else self.new(drawn)
        )
        reply = self.client.post("/v1/answers", json=[a.sent() for a in batch])
        if any(a.student in recorded.erased for a in batch):
            assert reply.status_code == 410
            return
        for given, receipt in zip(batch, reply.raise_for_status().json(), strict=True):
            assert receipt["new"] == (given not in recorded.posted)
            recorded.posted.add(given)

    @precondition(lambda self: self.recorded.posted)
    @rule(drawn=answers, data=st.data())
    def post_a_batch_that_reuses_an_id(self, drawn, data):
        taken = data.draw(st.sampled_from(sorted(self.recorded.posted)))
        batch = [*self.new(drawn), taken._replace(correct=not taken.correct)]
        reply = self.client.post("/v1/answers", json=[a.sent() for a in batch])
        assert reply.status_code in (409, 410)

    @rule(student=students, place=st.integers(0, 99), mark=st.sampled_from([True, False, None]))
    def revise(self, student, place, mark):
        if own := self.expected(student):
            given, _ = own[place % len(own)]
            path = f"/v1/answers/{self.listed(student)[given.time]['id']}?student={student}"
            method, body = ("DELETE", None) if mark is None else ("PATCH", {"correct": mark})
            assert self.client.request(method, path, json=body).status_code == 204
            self.recorded.marks[given] = mark

    @rule(drawn=answers, rng=st.randoms(use_true_random=True))
    def new_export(self, drawn, rng):
        """It gains new answers and copies of posted ones, and may drop old rows."""
        known = sorted(self.exported | self.recorded.posted)
        self.exported = {*self.new(drawn), *(a for a in known if rng.random() < 0.8)}
        marker = self.write_export()
        until(lambda: marker.time in self.listed("marker"))

    @rule(roster=st.dictionaries(students, st.sampled_from(CLASSES), max_size=3))
    def new_roster(self, roster):
        self.roster = roster
        name = self.write_roster()
        until(lambda: name in self.client.get("/v1/students").text)

    @precondition(lambda self: len(self.recorded.erased) < 2)
    @rule(student=students)
    def erase(self, student):
        until(lambda: self.client.delete(f"/v1/students/{student}").status_code == 200)
        self.recorded.erased.add(student)

    @rule(name=st.sampled_from(CLASSES))
    def replace_token(self, name):
        if name in self.teachers:
            with closing(Tokens(self.folder)) as tokens:
                tokens.revoke(name)
            self.revoked.append(self.teachers[name])
        self.teachers[name] = token(self.folder, name, [name])

    @rule()
    def restart(self):
        self.running.close()
        self.start()

    @rule()
    def back_up(self):
        backups.back_up(SITE, self.folder, packed := io.BytesIO())
        self.backups.append((packed, deepcopy(self.recorded)))

    @rule(data=st.data(), journal_lost=st.sampled_from([False, False, True]))
    def restore(self, data, journal_lost):
        packed, then = self.backups[data.draw(st.integers(0, len(self.backups) - 1))]
        self.running.close()
        if journal_lost:
            (self.folder / JOURNAL_FILE).unlink()
            self.recorded = Recorded()
        notes = backups.restore(SITE, packed, self.folder).notes
        assert journal_lost == any("erased" in note.text for note in notes if not note.known)
        now = self.recorded
        self.recorded = Recorded(
            then.posted | now.posted, then.marks | now.marks, then.erased | now.erased
        )
        self.start()

    @invariant()
    def each_answer_counts_once_and_only_the_present_teacher_sees_it(self):
        for student in STUDENTS:
            path, own = f"/v1/students/{student}/mastery", self.expected(student)
            for name, headers in self.teachers.items():
                status = self.client.get(path, headers=headers).status_code
                assert status == (200 if name == self.class_of(student) else 403)
            reply = self.client.get(path)
            if student in self.recorded.erased:
                assert reply.status_code == 410
                continue
            area = next(each for each in reply.json() if each["skill"] == "area")
            assert (area["answers"], area["right"]) == (len(own), sum(right for _, right in own))
        for headers in self.revoked[-2:]:
            assert self.client.get("/v1/model", headers=headers).status_code == 401

    @invariant()
    def the_next_run_reads_the_same_and_no_file_holds_an_erased_student(self):
        frame = load_attempts(SiteHome(self.folder)).frame
        for student in STUDENTS:
            found = frame.loc[frame["student"] == student, ["time", "correct"]].to_numpy().tolist()
            assert found == [[a.time, right] for a, right in self.expected(student)]
        assert not (self.recorded.erased and holding(self.folder, *self.recorded.erased))


TestService = pytest.mark.slow(Service.TestCase)
TestService.settings = settings(
    max_examples=int(os.environ.get("FEDTUTOR_FUZZ_EXAMPLES", 3)),
    stateful_step_count=30,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
