"""Syncs between runs, through a real runner and real gates over real site folders."""

import time
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fedtutor import School
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection import check
from fedtutor_client.data.split import Role, Split
from fedtutor_client.estimation import option_counts
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.folder import SiteHome, export_files
from fedtutor_client.privacy import ledger_contribution
from fedtutor_client.privacy.sync_status import SyncStatus
from fedtutor_client.scoring.replaying import replay_estimator
from fedtutor_common.aggregation.ledger_rows import published_tables
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import FEWEST_NEW_STUDENTS, OPTIONS, QUESTIONS
from fedtutor_server.jobs import runner
from fedtutor_server.jobs.sync_queue import SyncSchedule
from fedtutor_server.jobs.sync_state import SyncState
from fedtutor_server.monitoring.acts import Acts
from fedtutor_server.training import ledger, summed_statistics
from tests.support.coordinated import Coordinator, FolderLink
from tests.support.network import wait_for

pytestmark = pytest.mark.slow

STUDENTS, QUIZ = 20, 8
MONDAY = pd.Timestamp("2026-09-07 10:00", tz="UTC")


@cache
def quiz(school, number, *, spread=1.5):
    """A class's generated answers to a quiz whose questions are as hard at every school."""
    ease = spread * np.random.default_rng(number).normal(size=QUIZ)
    ability = 1.5 * np.random.default_rng(ord(school)).normal(size=STUDENTS)
    luck = np.random.default_rng([ord(school), number]).logistic(size=(STUDENTS, QUIZ))
    student, question = np.indices(luck.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "student_id": [f"{school}{n}" for n in student],
            "problem_id": [f"quiz{number}-{n}" for n in question],
            "skills": f"topic {number % 3}",
            "correct": (luck < ability[:, None] + ease).ravel().astype(int),
            "timestamp": MONDAY + pd.to_timedelta(number * 604_800 + np.arange(luck.size), "s"),
        }
    )


class Term(Coordinator):
    def __init__(self, folder, names="abc"):
        super().__init__(FolderLink(folder, dict.fromkeys(names), strict=True))
        self.tables = {name: [] for name in names}

    def take(self, names, number, change=lambda school, table: table):
        for name in names:
            self.tables[name].append(change(name, quiz(name, number)))
            pd.concat(self.tables[name]).to_csv(self.link.folder / name / "export.csv", index=False)

    def sync(self):
        number = self.store.sync_queue.ask().number
        wait_for(lambda: self.runner.work() and self.store.sync_queue.find(number).ended_at)
        return self.store.sync_queue.find(number)

    def held(self, name):
        """The other schools' first tries at each question, as this school has them."""
        rows = LedgerEvidence.load(self.link.folder / name).tables[QUESTIONS]
        tries = rows.values.reshape(len(rows.ids), 17)[:, 1].round(1)
        return {id: count for id, count in zip(rows.ids, tries.tolist(), strict=True) if count}

    def sending(self, names, last_role=Role.VALIDATION):
        """The number of their students whose answers are summed."""
        students = [f"{name}{n}" for name in names for n in range(STUDENTS)]
        return int((Split().of_students(students) <= last_role).sum())

    def failed_checks(self, name):
        found = check._data(SiteHome(self.link.folder / name), None)
        return [each.detail.partition(",")[0] for each in found if each.remedy]

    def standing(self, name):
        home = SiteHome(self.link.folder / name)
        return SyncStatus.of(home.folder, load_attempts(home))


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(export_files, "QUIET_SECONDS", 0)
    monkeypatch.setattr(runner, "WAIT_FOR_ABSENT_SECONDS", 0)


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr(ledger_contribution, "ANSWER_NOISE", 1e-4)


def each_question(count, *quizzes):
    return {f"quiz{number}-{n}": count for number in quizzes for n in range(QUIZ)}


def test_before_any_run_each_school_gets_the_others_answers_once(tmp_path, quiet):
    term = Term(tmp_path)
    term.take("abc", 0)
    assert term.sync().status == "Summed the new answers of 3 schools."
    assert term.sync().status == "No school had new answers."
    term.take("abc", 1)
    term.sync()
    assert term.held("a") == each_question(term.sending("bc"), 0, 1)
    assert term.standing("a").in_words() == "Other schools have answered 16 of its 16 questions."


def test_the_clock_queues_a_sync_only_with_three_schools_and_unless_it_is_off(tmp_path):
    for names, is_off, expected in ("ab", False, 0), ("abc", True, 0), ("abc", False, 1):
        term = Term(tmp_path / f"{names}{is_off}", names)
        term.runner.work()
        assert str(term.store.sync_queue.schedule().timetable) == "every day at 01:00"
        due = SyncSchedule.of().model_copy(update={"next_turn": time.time() - 3 * 86_400})
        term.store.sync_queue.set_schedule(SyncSchedule() if is_off else due)
        term.runner.work()
        term.runner.work()
        assert len(term.store.sync_queue.latest()) == expected


def test_a_school_that_is_away_loses_nothing_and_catches_up(tmp_path, quiet):
    term = Term(tmp_path, "abcd")
    term.link.offline = {"d"}
    for number in 0, 1:
        term.take("abcd", number)
        assert term.sync().faults == {"d": Fault.NO_REPLY}
    term.link.offline = set()
    term.runner.work()
    assert term.held("d") == each_question(term.sending("abc"), 0, 1)
    term.sync()
    assert term.held("a") == each_question(term.sending("bcd"), 0, 1)


@pytest.mark.parametrize("policy", ["send_evidence = false", "[privacy]\nepsilon = 8"])
def test_a_school_that_sends_nothing_still_receives_and_spends_nothing(tmp_path, quiet, policy):
    term = Term(tmp_path, "abcd")
    term.link.set_policy("d", policy)
    term.take("abcd", 0)
    assert term.sync().schools == 3
    assert term.held("d") == each_question(term.sending("abc"), 0)
    entries = list(term.link.gates["d"]._audit_log.entries())
    assert {entry.kind for entry in entries} == {"sync opened", "published"}


def test_questions_are_recognised_by_their_wording_which_never_leaves(tmp_path, quiet):
    styles = {"a": "{} a) red b) blue", "b": "<p>{}</p><ul><li>Blue<li>Red</ul>", "c": "7. {}"}

    def worded(school, table):
        wording = "Which colour has zebrafish " + table["problem_id"] + "?"
        own = table.assign(problem_id=school + table["problem_id"])
        return own.assign(question_text=wording.map(styles[school].format)) if school < "d" else own

    term = Term(tmp_path, "abcd")
    term.take("abcd", 0, worded)
    term.sync()
    assert list(term.held("a").values()) == [term.sending("bc")] * QUIZ
    assert [term.standing(name).shared for name in "abcd"] == [QUIZ, QUIZ, QUIZ, 0]
    assert "8 have no wording" in term.standing("d").in_words()
    assert not any(b"zebrafish" in reply.lower() for _, reply in term.link.replies)


def test_a_night_of_swapped_outcomes_stays_at_the_school_until_it_is_mended(tmp_path, quiet):
    term = Term(tmp_path)
    term.take("abc", 0)
    term.sync()
    term.take("ab", 1)
    term.take("c", 1, lambda _, table: table.assign(correct=1 - table["correct"]))
    assert term.sync().faults == {"c": Fault.CONTRADICTS_MODEL}
    assert term.held("a")["quiz1-0"] == term.sending("b")
    assert term.failed_checks("c") == ["160 stay at the school"]
    term.tables["c"].pop()
    term.take("c", 1)
    SiteHome(tmp_path / "c").accept_export()
    assert term.sync().faults == {} and term.failed_checks("c") == []
    assert term.held("a") == each_question(term.sending("bc"), 0, 1)


def test_a_question_that_gets_another_id_and_keeps_its_wording_is_not_sent_again(tmp_path, quiet):
    def worded(prefix):
        return lambda _, table: table.assign(
            question_text="Which colour has zebrafish " + table["problem_id"] + "?",
            problem_id=prefix + table["problem_id"],
        )

    term = Term(tmp_path)
    for name in "abc":
        term.take(name, 0, worded(name))
    term.sync()
    term.tables["b"].clear()
    term.take("b", 0, worded("renamed"))
    assert term.sync().status == "No school had new answers."
    assert list(term.held("a").values()) == [term.sending("bc")] * QUIZ


def test_a_sync_adds_the_validation_students_whom_a_run_left_out(tmp_path, quiet, monkeypatch):
    monkeypatch.setattr(summed_statistics, "ALWAYS_ENOUGH", 1)  # Or the rows wait for more.
    term = Term(tmp_path)
    term.take("abc", 0)
    term.train(rounds=1, exact=False)
    assert term.held("a") == each_question(term.sending("bc", Role.TRAIN), 0)
    term.take("abc", 1)
    term.sync()
    assert term.held("a")["quiz1-0"] == term.sending("bc") > term.sending("bc", Role.TRAIN)
    assert term.held("a")["quiz0-0"] == term.sending("bc")


def test_a_withdrawn_sync_leaves_every_school_and_an_old_one_cannot(tmp_path, quiet, monkeypatch):
    monkeypatch.setattr(ledger, "WITHDRAWABLE", 2)
    term = Term(tmp_path)
    for number in range(4):
        term.take("abc", number)
        term.sync()
    acts = Acts(term.store.folder, "a test")
    assert acts.withdraw_sync(3) == "Sync 3 is withdrawn."
    term.runner.work()
    assert term.held("a") == each_question(term.sending("bc"), 0, 1, 3)
    for number in 1, 3:
        with pytest.raises(InputError, match="cannot be withdrawn"):
            acts.withdraw_sync(number)
    assert len(term.store.ledger().parts(published_tables()[QUESTIONS].key)) == 2


@pytest.mark.parametrize("victim", ["coordinator", "a"])
def test_a_crash_at_any_step_loses_no_evidence_and_counts_none_twice(tmp_path, quiet, victim):
    calm = Term(tmp_path / "calm")
    calm.take("abc", 0)
    calm.sync()
    for step in range(len(calm.link.kinds)):
        term = Term(tmp_path / str(step))
        term.take("abc", 0)

        def crash(site, kind, reply, term=term, step=step):
            if len(term.link.kinds) != step + 1 or site != ("a" if victim == "a" else "b"):
                return reply
            if victim == "coordinator":
                raise KeyboardInterrupt
            term.link.restart("a")
            return None

        term.link.tamper = crash
        term.store.sync_queue.ask()
        try:
            term.runner.work()
        except KeyboardInterrupt:
            assert victim == "coordinator"
        term.restart()
        term.sync()
        term.take("abc", 1)
        term.sync()
        for name, others in ("a", "bc"), ("b", "ac"):
            expected = each_question(term.sending(others), 0, 1)
            assert term.held(name) == expected, (step, calm.link.kinds[step])


def test_the_gain_is_that_of_an_exact_replay_and_is_not_claimed_without_cause(tmp_path):
    def own_ids(school, table):
        return table.assign(problem_id=school + table["problem_id"], skills=school)

    for name, change in ("shared", lambda _, table: table), ("apart", own_ids):
        term, losses = Term(tmp_path / name, "abcd"), np.zeros(2)
        term.take("abcd", 0, change)
        term.sync()
        for number in 1, 2, 3:
            for schools in "ab", "cd":  # The second two take each quiz a night later.
                term.take(schools, number, change)
                for school in schools:
                    attempts = load_attempts(home := SiteHome(term.link.folder / school))
                    new = attempts.frame["problem"].str.contains(f"quiz{number}").to_numpy()
                    for arm, held in enumerate([LedgerEvidence.load(home.folder), None]):
                        made = replay_estimator(attempts, new, held)
                        losses[arm] += log_loss(made.labels, made.chances)
                term.sync()
        gain = SyncState.of(term.store).gain
        assert gain.total.share == pytest.approx(1 - losses[0] / losses[1], abs=gain.total.margin)
        assert gain.total.outcome == ("better" if name == "shared" else "same")
        assert [str(monday) for monday in gain.weeks] == ["2026-09-14", "2026-09-21", "2026-09-28"]


def test_an_open_school_follows_a_sync(tmp_path):
    term = Term(tmp_path)
    term.take("abc", 0)
    term.sync()
    term.take("bc", 1)
    term.take("a", 1, lambda _, table: table[:QUIZ])
    home = SiteHome(tmp_path / "a")
    with School(None, home.read_export(), folder=home.folder, name="a") as school:
        asked = "a5", [f"quiz1-{n}" for n in range(QUIZ)]
        before = [each.chance for each in school.problem_chances(*asked)]
        term.sync()
        school.store.do_background_work()
        after = [each.chance for each in school.problem_chances(*asked)]
    elsewhere = pd.concat([quiz("b", 1), quiz("c", 1)]).groupby("problem_id")["correct"].mean()
    assert np.corrcoef(after, elsewhere)[0, 1] > 0.9 > np.corrcoef(before, elsewhere)[0, 1]


def test_what_the_last_release_summed_starts_the_ledger_and_is_not_sent_again(tmp_path, quiet):
    term = Term(tmp_path)
    term.take("abc", 0)
    for name in "abc":
        term.link.set_policy(name, "allow_exact = true")
    run = term.train(rounds=1)  # It is exact, and so leaves the ledger empty.
    model, answers = ModelFile.load(path := term.store.model_path(run.id)), np.zeros((1 + QUIZ, 5))
    answers[1:, [0, 2]] = model.statistics[QUESTIONS][1:, :1]
    replace(model, statistics={"problem": answers}).save(path)
    earlier = run.settings.model_copy(update={"model_version": 2, "exact": False})
    term.store.update(run.id, settings=earlier, started_at=MONDAY.timestamp() + 86_400)
    term.restart()
    term.take("abc", 1)
    term.sync()
    trained = each_question(term.sending("bc", Role.TRAIN), 0)
    assert term.held("a") == trained | each_question(term.sending("bc"), 1)


def test_listed_options_wait_for_enough_students_and_free_text_stays(tmp_path, quiet, monkeypatch):
    monkeypatch.setitem(FEWEST_NEW_STUDENTS, OPTIONS, 100)
    monkeypatch.setattr(option_counts, "NOISE", 0.5)

    def with_responses(school, table):
        is_free = table["problem_id"] == "quiz0-1"
        response = np.select([is_free, table["correct"] == 1], ["my secret", "A"], "C")
        return table.assign(response=response, key=np.where(is_free, "a word", "A"))

    term = Term(tmp_path, "abcdefg")
    term.take("abc", 0, with_responses)
    term.sync()
    assert not LedgerEvidence.load(tmp_path / "a").ids(OPTIONS)
    term.take("defg", 0, with_responses)
    term.sync()
    term.take("abcdefg", 1)
    term.sync()
    home, held = SiteHome(tmp_path / "a"), LedgerEvidence.load(tmp_path / "a")
    assert held.option_counts(["quiz0-1"]) is None
    assert held.option_counts(["quiz0-2"])[0] == pytest.approx(term.sending("bcdefg"), abs=0.1)
    others = pd.concat(quiz(name, 0) for name in "bcdefg").query("problem_id == 'quiz0-2'")
    right = others["correct"][home.load_split().of_students([*others["student_id"]]) < 2].mean()
    with School(None, load_attempts(home), folder=home.folder) as school:
        shares = {each.response: each.federation for each in school.questions()[2].responses}
    assert shares == pytest.approx({"A": right, "B": 0, "C": 1 - right}, abs=0.01)
