"""The ledger, through real gates and masks: each answer is sent once, and hidden by its noise."""

import math
import shutil
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from opacus.accountants.analysis.gdp import delta_eps_mu

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts, typed
from fedtutor_client.estimation import option_counts
from fedtutor_client.estimation.federation import (
    LARGEST_REST,
    NOISE,
    QUESTIONS,
    SKILLS,
    VARIANCE_COLUMN,
    SharedEvidence,
)
from fedtutor_client.privacy import ledger_contribution
from fedtutor_common.aggregation.statistics import ANSWER_NOISE
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from tests.support.gated import MemoryLink

pytestmark = pytest.mark.slow

TRIES, MARKS, RETRIES = 1, 2, 6


class Roles(Split):
    def of_students(self, students):
        return np.array([Role.TEST if "test" in s else Role.TRAIN for s in students], np.int8)


def table(*parts):
    """Each part has students, problems, and a day on which each of them answers each rightly."""
    rows = [
        (str(student), f"p{problem:03}", "k", True, 86_400.0 * day)
        for students, problems, day in parts
        for student in students
        for problem in problems
    ]
    frame = pd.DataFrame(rows, columns=["student", "problem", "skills", "correct", "time"])
    return Attempts(typed(frame.sort_values(["student", "time"], ignore_index=True)))


class Federation:
    def __init__(self, folder, names="abc", first=(range(6), range(4), 1)):
        self.parts = {name: [first] for name in names}
        data = {name: table(first) for name in names}
        self.link, self.ledger = MemoryLink(folder, data, strict=True, split=Roles()), Ledger()
        self.runs = 0

    def answer(self, names, *part):
        for name in names:
            self.parts[name].append(part)
            self.link.data[name] = table(*self.parts[name])

    def prepare(self):
        self.runs += 1
        return rounds.prepare(f"run-{self.runs}", load_settings(), Remote(self.link))

    def sync(self, setup=None):
        """The questions' totals."""
        self.setup = rounds.count(setup or self.prepare()[0], Remote(self.link), self.ledger)
        return self.setup.statistics[QUESTIONS][1:]

    def at(self, step, action):
        """Call `action` on each reply to that step of the sum that follows the census."""
        start = len(self.link.kinds)

        def tamper(site, kind, reply):
            is_sync = self.link.kinds[start:].count("share") > 1
            return action(site, reply) if is_sync and kind == step else reply

        self.link.tamper = tamper


@pytest.fixture
def quiet(monkeypatch):
    monkeypatch.setattr(ledger_contribution, "ANSWER_NOISE", 1e-4)


def tries(totals):
    return totals[:, TRIES].round(2).tolist()


@pytest.mark.parametrize("names", ["abc", "abcdefg"])
def test_the_noise_is_whole_without_one_schools_own_part(tmp_path, names):
    schools = Federation(tmp_path, names, (range(6), range(400), 1))
    totals = schools.sync()
    site = schools.link.sites["a"]
    seen = site.trainer_for(schools.setup).model.statistics[QUESTIONS][1:]
    for rows, variance in (totals, len(names) / (len(names) - 1)), (seen, 1):
        noise = rows[:, MARKS] - 0.65 * rows[:, TRIES] - 0.35 * 6 * len(names)
        assert noise.std() == pytest.approx(ANSWER_NOISE * math.sqrt(variance), rel=0.12)
        assert rows[:, VARIANCE_COLUMN] == pytest.approx(variance, abs=1e-4)


def test_another_run_reads_the_ledger_and_sends_only_what_is_new(tmp_path, quiet):
    schools = Federation(tmp_path)
    first = schools.sync()
    schools.link.restart("a")
    np.testing.assert_equal(schools.sync(), first)
    schools.answer("ab", range(6), [0, 4], 2)
    schools.answer("c", [f"test-{n}" for n in range(6)], range(5), 2)
    totals = schools.sync()
    assert tries(totals) == [18, 18, 18, 18, 12]
    np.testing.assert_equal(totals[:4], first)  # Retries wait for new students.
    schools.answer("a", range(6, 12), [0], 3)
    assert schools.sync()[0, [TRIES, RETRIES]].round(2).tolist() == [24, 12]


def test_a_question_waits_for_three_new_students_and_loses_nothing(tmp_path, quiet):
    schools = Federation(tmp_path)
    schools.answer("ab", [0], [9], 1)
    assert tries(schools.sync()) == [18, 18, 18, 18, 0]
    schools.answer("c", [0], [9], 2)
    schools.answer("c", range(6), [0], 2)
    assert tries(schools.sync())[-1] == 3


def test_an_answer_is_known_after_the_clock_shifts_or_an_earlier_try_turns_up(tmp_path, quiet):
    schools = Federation(tmp_path)
    first = schools.sync()
    schools.link.data["a"] = table((range(6), range(4), 1.04))
    schools.answer("b", range(6), range(4), 0)
    np.testing.assert_equal(schools.sync(), first)


def test_a_sync_that_a_crash_interrupts_is_repeated_with_the_very_same_parts(tmp_path):
    def crash(site, reply):
        raise KeyboardInterrupt

    untroubled = Federation(tmp_path / "untroubled")
    expected = untroubled.sync()
    for step in "share", "contribute", "unmask":
        schools = Federation(tmp_path / step)
        schools.link.keys = untroubled.link.keys
        for name in "abc":
            schools.link.restart(name)
        setup, _ = schools.prepare()
        schools.at(step, crash)
        with pytest.raises(KeyboardInterrupt):
            schools.sync(setup)
        schools.at("", crash)
        schools.link.restart("a")
        np.testing.assert_equal(schools.sync(setup), expected)
        np.testing.assert_equal(schools.sync(setup), expected)


def test_a_school_that_drops_out_takes_no_noise_with_it_and_catches_up(tmp_path):
    schools = Federation(tmp_path, "abcd", (range(16), range(300), 1))
    setup, _ = schools.prepare()
    schools.at("contribute", lambda site, reply: None if site == "d" else reply)
    noise = schools.sync(setup)[:, TRIES] - 48
    assert noise.std() == pytest.approx(ANSWER_NOISE * 1.5**0.5, rel=0.12)
    schools.at("", None)
    assert schools.sync()[:, TRIES].mean() == pytest.approx(64, abs=0.3)


def test_answers_go_into_a_later_sync_only_if_nothing_can_have_been_unmasked(tmp_path, quiet):
    def crash(site, reply):
        raise KeyboardInterrupt

    for action, error, left in (lambda *_: None, NoQuorum, 18), (crash, KeyboardInterrupt, 0):
        schools = Federation(tmp_path / str(left))
        setup, _ = schools.prepare()
        schools.at("unmask" if error is KeyboardInterrupt else "contribute", action)
        with pytest.raises(error):
            schools.sync(setup)
        schools.at("", None)
        assert tries(schools.sync()) == [left] * 4


def test_no_answer_is_sent_again_after_either_side_is_restored_from_a_backup(tmp_path, quiet):
    schools = Federation(tmp_path / "live")
    schools.link.gates["a"]._audit_log.close()
    shutil.copytree(tmp_path / "live/a", tmp_path / "backup")
    schools.link.restart("a")
    first = schools.sync()
    shutil.rmtree(tmp_path / "live/a")
    shutil.copytree(tmp_path / "backup", tmp_path / "live/a")
    schools.link.restart("a")
    np.testing.assert_equal(schools.sync(), first)
    schools.link.offline, schools.ledger = {"a"}, Ledger()
    for name in "bc":
        schools.link.set_policy(name, "min_sites = 2")
    assert not schools.sync().any()


def test_a_withdrawn_sync_leaves_the_totals_and_its_answers_stay_sent(tmp_path, quiet):
    schools = Federation(tmp_path)
    first = schools.sync()
    schools.answer("abc", range(6, 12), range(4), 2)
    assert tries(schools.sync()) == [36] * 4
    schools.ledger.withdraw("run-2/*")
    np.testing.assert_equal(schools.sync(), first)


def squared_distance(skills, right, flipped):
    """Between the sums with each outcome of one student's answer, in units of their noise."""
    columns = {"student": "s", "problem": [f"p{n}" for n in range(len(right))], "skills": skills}
    attempts = Attempts(typed(pd.DataFrame(columns | {"correct": right})))
    catalogue = site_catalogue(attempts, "a")
    evidence, records = SharedEvidence(catalogue), encode(attempts, catalogue, "a")
    other = replace(records, correct=records.correct ^ (np.arange(len(right)) == flipped))
    one, two = (evidence.count(Cohort(each, Roles()), {}) for each in (records, other))
    total = 0
    for name, each in evidence.tables().items():
        change, covariance = one[name] - two[name], ANSWER_NOISE**2 * each.blur.T @ each.blur
        in_noise = change @ np.linalg.pinv(covariance)
        np.testing.assert_allclose(in_noise @ covariance, change, atol=1e-6)  # None is unhidden.
        total += (in_noise * change).sum()
    return total


def test_the_derived_bound_holds_for_any_student_and_a_second_accountant_agrees():
    own = {name: (ANSWER_NOISE * spread) ** -2 for name, spread in NOISE[QUESTIONS].items()}
    others = own["rest"] + 0.65**2 * own["rest_by_mark"] + 4 * LARGEST_REST**2 * own["rest_squared"]
    bound = own["marks"] + LARGEST_REST**2 * own["rest_by_mark"] + others / 28
    bound += (ANSWER_NOISE * NOISE[SKILLS]["marks"]) ** -2
    rng, found = np.random.default_rng(0), []
    for size in [*range(1, 16), 40, 200] * 6:
        skills = SKILL_SEPARATOR.join("abcdef"[: rng.integers(1, 7)])
        found.append(squared_distance(skills, rng.random(size) < rng.random(), rng.integers(size)))
    assert 0.95 * bound < max(found) <= bound
    bound += 2 * (ANSWER_NOISE * option_counts.NOISE) ** -2  # Another option moves two cells.
    best_guess = NormalDist().cdf(math.sqrt(bound) / 2)
    assert best_guess < 0.7
    # At an epsilon of zero, delta is the distance between the two distributions.
    assert best_guess == pytest.approx((1 + delta_eps_mu(eps=0, mu=math.sqrt(bound))) / 2)
