"""Write this release's stored files, on generated data, for every later release to open.

    python -m tests.formats.make

Run it when a format's version rises, and never replace a released archive. Its keys guard nothing.
"""

import json
import shutil
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path

from fedtutor import Answer, School
from fedtutor.demo.federation import LocalFederation
from fedtutor.reporting.syncs import wait_for_sync
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client import folder as site_folder
from fedtutor_client.answers import statements
from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.answers.rows import Sitting
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.platforms.moodle import entries
from fedtutor_client.platforms.moodle.progress import Progress, QuizProgress
from fedtutor_client.platforms.moodle.review import ReviewedQuestion
from fedtutor_client.platforms.record_store import Cursor
from fedtutor_client.platforms.registry import Moodle, Platforms, RecordStore, Registration
from fedtutor_client.privacy.audit import AuditLog, DpRelease
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_client.tutoring.classes import previews
from fedtutor_client.tutoring.classes.editor import ClassEditor
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_client.tutoring.classes.previews import PendingUpload
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server import monitoring
from fedtutor_server.admin.act_log import ActLog
from fedtutor_server.jobs.timetable import RetrainingSchedule, Timetable
from tests.support.federation import made_lenient, queue, until
from tests.support.small_course import quick_settings
from tests.support.statements import answered, voiding

SITE = "semester-1"
PASSING = ("*.log", "*.lock", "alive", "reserve", "flower", "contact.json", "node-id")
BY_HAND = ReadOptions(columns={"student": "Who"}, max_score=2)
YEAR_2100 = 4_102_444_800
STORE = RecordStore(endpoint="https://lrs.example/xapi", user="school", password="no", added_at=1)
MOODLE = Moodle(address="https://moodle.example", token="no", added_at=1)
PLATFORM = Registration(
    address="https://school.example",
    issuer="https://lms.example",
    client_id="fedtutor",
    deployments=("1",),
    login_url="https://lms.example/login",
    token_url="https://lms.example/token",
    keys_url="https://lms.example/keys",
    courses={"2": "section-1"},
)


def chances(folder, model):
    """What a stored model says of one student in the stored export, and of a new one."""
    export = folder / "sites" / SITE / "export"
    with School.open(folder / "models" / f"{model}.safetensors", export) as school:
        students = next(iter(school.students())), "new"
        return [row.chance for student in students for row in school.problem_chances(student)]


def federate(folder):
    """A finished run, and one that is cut off while its sites hold state of their own."""
    with made_lenient(LocalFederation(folder, semesters())) as federation:
        finished = until(federation, queue(federation, rounds=2))
        assert wait_for_sync(federation.store, federation.store.sync_queue.ask().number).schools
        cut = queue(federation, rounds=12, min_sites=2, personalize="fedala", strategy="fedadam")
        until(federation, cut, lambda run: run.round >= 2)
        federation.kill(SITE)
    assert federation.store.run(cut).round < 10
    federation.server.invite("later")  # The second invitation retires this one's key.
    invitation = federation.server.invite("later")
    (folder / "later.invitation").write_text(invitation.model_dump_json())
    weekly = Timetable(first=YEAR_2100, seconds=7 * 86_400)
    schedule = RetrainingSchedule(
        timetable=weekly, settings=load_settings(rounds=7), next_turn=YEAR_2100
    )
    federation.store.set_schedule(schedule)
    with closing(ActLog(federation.server.folder)) as acts:
        acts.add("root", "invite", "Invited later.")
    federation.store.close()
    federation.membership.close()
    for home in federation.sites.values():
        config = home.folder / "site.toml"
        config.write_text(config.read_text().replace(f"{home.folder}/", ""))
    facts = {"finished": finished.id, "auc": finished.result.test.auc}
    facts["dashboard"] = monitoring.tokens(federation.server.folder).dashboard
    return federation.sites[SITE], facts


def push(school, *sent):
    """As a platform sends xAPI statements."""
    meant = {index: statements.parse_statement(each, index) for index, each in enumerate(sent)}
    statements.store(school.store.write, meant)


def read_a_sitting(school):
    """As a pass over a followed Moodle does."""
    student, source = MOODLE.account(7), MOODLE.address
    school.store.store_roster(source, {student: RosterStudent(["bo@school.example"], "Bo", ["M7"])})
    found = [
        ReviewedQuestion(1, "sum", "2 + 2?", "5", "4", 0.5),
        ReviewedQuestion(2, "essay", "Why?", "", "", None),
    ]
    sitting = entries.sitting_answers(
        Sitting(source, 1, 3, student=student), "Sums", "Sums", 10**9, found
    )
    school.store.write(partial(entries.entries_for, [sitting]))
    progress = Progress(quizzes={3: QuizProgress(name="Sums", topic="Sums")}, read_until=10**9)
    school.store.journal.save_cursor(source, progress.model_dump_json())


def record(home):
    students = semesters()[SITE].ids("student")
    problem = semesters()[SITE].ids("problem")[0]
    with School.open(home.folder / "model.safetensors", home.folder / "export") as school:
        school.record(Answer(id="e-1", student="recorded", problem=problem, correct=True))
        school.erase(students[1])
    with closing(Tokens(home.folder)) as tokens, closing(AuditLog(home.folder)) as audit_log:
        with audit_log.spending("earlier", DpRelease(rate=0.5, noise=2.0, times=3)):
            messages = len(list(audit_log.entries()))
        token = tokens.issue("teacher", ["section-1"])
    return {"erased": students[1], "token": token, "messages": messages}


def connect(home):
    """What a learning platform, a teacher and a privacy budget leave in a site's folder."""
    resources = home.folder / "resources.csv"
    skill = semesters()[SITE].skills[0]
    resources.write_text(f"skill,title\n{skill},Notes\n")
    model, export = home.folder / "model.safetensors", home.folder / "export"
    with School.open(model, export, resources=resources) as school:
        push(school, answered(1, "ann"), answered(2, "ann", 2), voiding(3, 2), voiding(4, 5))
        school.record(Answer(id="e-2", student="marked", skills=[skill], correct=False))
        school.correct_answer("marked", "e-2", correct=True)
        school.record_use("marked", "Notes")
        school.record(Answer(id="e-3", student="gone", skills=["only theirs"], correct=True))
        school.erase("gone")
        school.seen.mark("marked", "section-1")
        cursor = Cursor(STORE.added_at, read_until=1000)
        school.store.journal.save_cursor("lrs", json.dumps(cursor._asdict()))
        read_a_sitting(school)
    with closing(Platforms(home.folder)) as platforms:
        platforms.follow("moodle", MOODLE)
        platforms.register("lms", PLATFORM)
        platforms.follow("lrs", STORE)
        public_key = platforms.signing_key()[1]
    home.fix_choices(attempts := home.read_export())
    home.accept_export()
    (kept,) = SchoolModels(home.folder).kept()
    facts = {"lti key": public_key, "marked at": time.time(), "choices": attempts.choices.fixed}
    return facts | {"judged": kept.reason}


def teach(home):
    """What a teacher and the school's page leave in a site's folder."""
    (home.folder / site_folder.CURRICULUM_FILE).write_text("[skills.area]\n")
    with School.open(home.folder / "model.safetensors", home.folder / "export") as school:
        editor = ClassEditor(school, Grant(frozenset({"7A"}), edits=True, name="teacher"), "7A")
        rows = "Name,Q1,Q2,Q3\nKEY,A,B,C\nAnn Lee,A,D,C\nAnne Lee,,,A\nCy,B,B,B\nDi,A,A,A\n"
        for file in (
            PendingUpload("week 1.csv", rows.encode(), "7A"),
            PendingUpload("week 2.csv", b"Who,Q1,Q2\nAnn Lee,2,1\n", "7A", options=BY_HAND),
        ):
            previews.store_previewed_file(editor, previews.preview(editor, file))
        ann, anne, cy, _ = editor.members
        editor.tag(["week 1/Q. 1"], "area")
        editor.set_wording("week 1/Q. 1", "Which is larger?")
        editor.dismiss_flag("week 1/Q. 1")
        editor.correct_key("week 1/Q. 2", "D")
        editor.leave_out(["week 1/Q. 3"])
        editor.merge(ann, anne)
        editor.remove([cy])
        previews.add_class_list(editor, {"Ed": ""})
        editor.note(ann, "Ask again in May")


def left_out(folder):
    """The files that a site can keep and no site has, and the tables that are empty everywhere.

    A new kind of stored thing shows up here until this program writes one.
    """
    kept = {value for name, value in vars(site_folder).items() if name.endswith("_FILE")}
    kept -= {path.name for path in folder.glob("sites/*/*")}
    kept -= {
        site_folder.PENDING_KEY_FILE,
        site_folder.PAGE_TOKEN_FILE,
    }  # A key, and a line of text.
    kept -= {site_folder.ADMIN_TOKEN_FILE, site_folder.OPEN_ADDRESS_FILE}  # Lines of text.
    tables, filled = set(), set()
    for path in folder.rglob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
                tables.add(name := f"{path.name}: {table}")
                filled |= {name for _ in database.execute(f"SELECT 1 FROM {table} LIMIT 1")}
    return sorted({n for n in kept if not any(map(Path(n).match, PASSING))} | tables - filled)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "made")
        home, facts = federate(folder)
        facts |= record(home) | connect(home) | {"fingerprint": home.fingerprint, "chances": {}}
        teach(home)
        assert not left_out(folder), left_out(folder)
        sites = {name: read(folder / "sites" / name / "export") for name in semesters()}
        for model in MODELS.built_in:
            settings = quick_settings(model, tracing={"buckets": 64}, tutor={"hidden_size": 4})
            trained = train(in_process(sites), settings).model
            trained.save(folder / "models" / f"{model}.safetensors")
            facts["chances"][model] = chances(folder, model)
        (folder / "facts.json").write_text(json.dumps(facts))
        kept = shutil.copytree(folder, f"{scratch}/kept", ignore=shutil.ignore_patterns(*PASSING))
        with tarfile.open(Path(__file__).with_name(f"{version('fedtutor')}.tar.xz"), "w:xz") as tar:
            tar.add(kept, ".")


if __name__ == "__main__":
    main()
