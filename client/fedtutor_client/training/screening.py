"""Checks that keep an accident at one school out of the federation's sums."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fedtutor_client.data.records import Records, encode
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.evidence import Answers, Evidence, answers_in
from fedtutor_client.estimation.filter import add_evidence, estimate
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.folder.changes import DataWarning, is_new
from fedtutor_client.models.building import restore
from fedtutor_client.models.torch_state import using_threads
from fedtutor_client.scoring.predictions import losses, predict
from fedtutor_client.scoring.replaying import encode_with_ledger
from fedtutor_client.training.local_trainer import LocalTrainer
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile

LEAST_SLOPE = 0.2
"""Outcomes follow a model's chances with a slope near 1. It is near 0 where ids are shuffled, and
near -1 where right and wrong are swapped."""
STANDARD_ERRORS = 3
FEWEST_QUESTIONS_FOR_SLOPE = 8
"""The slope is tested only if the model gives this many questions different chances."""
FEWEST_TRIES_ELSEWHERE = 10
"""A question with fewer says too little about a school's answers to it."""
SWAPPED_LOG_ODDS = 6
"""New answers are doubted if they are this much likelier with right and wrong swapped."""
CHECKED_STUDENTS = 8
HARMFUL_FACTOR = 2
"""Training that multiplies the loss on its own examples by this much has gone wrong."""


def contradiction(
    site: str,
    attempts: Attempts,
    current: ModelFile,
    trained_on: Attempts | None,
    *,
    accepted: bool = False,
) -> DataWarning | None:
    """A doubt, if the questions that a model finds easy are not the easier ones at this school.

    The model predicts for a new student. With a history it would adapt to swapped outcomes, and
    hide them.

    Args:
        site: The site's name.
        attempts: Its answers now.
        current: The federation's current model.
        trained_on: Its answers at the last run. Those added since are also tested alone, since a
            week of bad answers would not show among a year of good ones.
        accepted: The school has accepted its export, so only swapped outcomes count. No sound
            export looks swapped, and training on one would harm the other schools.
    """
    model = restore(current)
    records = encode(attempts, model.catalogue, site)
    asked = records.questions
    keys = asked.problem.astype(np.int64) * len(asked.skill_sets) + asked.skill_set
    _, example, question = np.unique(keys, return_index=True, return_inverse=True)
    with using_threads(model.settings.threads):
        chance = model.tracker().chances([""], asked.take(example), np.full(1, np.nan))[0, question]
    first_try = ~pd.DataFrame({"student": records.student, "question": question}).duplicated()
    parts = {"answers": first_try.to_numpy()}
    if trained_on is not None:
        parts["new answers"] = parts["answers"] & is_new(attempts, trained_on)
    easy = f"The questions that the model of run {current.info.name} finds easy are"
    remedy = "ask the coordinator to withdraw that model"
    return _against_chances(records, chance, parts, easy, remedy, accepted=accepted)


def doubt_about_new_answers(
    attempts: Attempts, is_new: Array, evidence: LedgerEvidence, *, accepted: bool = False
) -> DataWarning | None:
    """Whether new answers go against the school's earlier ones, or the other schools' `evidence`.

    Swapped outcomes show even on questions that nobody had set before, since the strong students
    then fail. `accepted` is as for `contradiction`.
    """
    records, refresh = encode_with_ledger(attempts, Catalogue(), "")
    answers, federation = answers_in(records), refresh(evidence)(Evidence.empty())
    remedy = "ask the coordinator whether another school's sync was faulty"
    log_odds, error = swapped_log_odds(answers, is_new, federation)
    # Once the school has vouched for its export, only what chance cannot explain holds it back.
    if log_odds > max(SWAPPED_LOG_ODDS, (STANDARD_ERRORS if accepted else 1) * error):
        detail = "They fit far better with right and wrong swapped."
        return DataWarning(Fault.CONTRADICTS_MODEL, detail, remedy)
    elsewhere = federation.questions[answers.rows["question"]]
    rows = is_new & (answers.rows["retry"] < 0)
    rows &= elsewhere["first_tries"] >= FEWEST_TRIES_ELSEWHERE
    chance = (elsewhere["marks"] + 2) / (elsewhere["first_tries"] + 4)  # Never quite 0 or 1.
    marked = replace(records, correct=answers.rows["mark"])
    easy = "The questions that other schools find easy are"
    return _against_chances(marked, chance, {"new answers": rows}, easy, remedy, accepted=accepted)


def swapped_log_odds(answers: Answers, is_new: Array, federation: Evidence) -> tuple[float, float]:
    """The log of the odds that the new answers are swapped, and its standard error.

    Answers with nothing beside them fit about as well either way. The estimator still favours one
    way a little, and over thousands of answers that adds up. So what the new answers give on their
    own is subtracted.

    A student may have a bad day, and a question may be another one at other schools. So the error
    is clustered by student and by question, and the larger of the two is given.
    """
    new_so_far = np.r_[0, is_new.cumsum()]
    new = answers._replace(rows=answers.rows[is_new], starts=new_so_far[answers.starts])
    nothing = Evidence.empty(len(federation.skills), len(federation.questions))
    gains = _gains_from_swapping(answers, is_new, federation)
    gains -= _gains_from_swapping(new, np.ones(len(gains), bool), nothing)

    def error_by(clusters: Array) -> float:
        totals = pd.Series(gains).groupby(clusters).sum()
        return float(totals.std() * math.sqrt(len(totals))) if len(totals) > 1 else math.inf

    student = np.repeat(np.arange(len(new.starts) - 1), np.diff(new.starts))
    question = np.where(new.rows["question"], new.rows["question"], -new.rows["skill_set"])
    return float(gains.sum()), max(error_by(student), error_by(question))


def _gains_from_swapping(answers: Answers, is_new: Array, federation: Evidence) -> Array:
    """How much each new answer's log likelihood rises if right and wrong are swapped."""

    def log_likelihoods(marks: Array) -> Array:
        given = answers._replace(rows=answers.rows.copy())
        given.rows["mark"] = marks
        school = Evidence.empty(len(federation.skills), len(federation.questions))
        add_evidence(school, given)
        counted = np.ones(len(given.starts) - 1, bool)
        expected = estimate(given, school, federation, counted=counted).predictions["mark"]
        return np.asarray(marks * np.log(expected) + (1 - marks) * np.log1p(-expected))[is_new]

    marks = answers.rows["mark"]
    return np.asarray(log_likelihoods(np.where(is_new, 1 - marks, marks)) - log_likelihoods(marks))


def _against_chances(
    records: Records,
    chance: Array,
    parts: Mapping[str, Array],
    easy: str,
    remedy: str,
    *,
    accepted: bool,
) -> DataWarning | None:
    """Whether, in any of the `parts`, outcomes do not rise with their question's `chance`."""
    for name, rows in parts.items():
        # Within a skill only the problem's id counts, so shuffled problems show there.
        for groups in records.student, records.questions.skill_set:
            slope, error = _slope(chance[rows], records.correct[rows], groups[rows])
            at_most = slope + STANDARD_ERRORS * error
            if at_most < 0:
                return DataWarning(
                    Fault.CONTRADICTS_MODEL,
                    f"{easy} the harder ones in this school's {name}. Most likely right and wrong "
                    "are swapped.",
                    remedy,
                )
            if at_most < LEAST_SLOPE and not accepted:
                return DataWarning(
                    Fault.CONTRADICTS_MODEL,
                    f"{easy} no easier in this school's {name}. Most likely ids are shuffled, or "
                    "mean other things at other schools.",
                )
    return None


def wrecks_the_model(trainer: LocalTrainer, weights: Array, part: Arrays) -> bool:
    """Whether the update in `part` leaves the model far worse on the site's own examples."""
    if part["examples"] <= 0:
        return False
    model, examples = trainer.model, trainer.examples
    students = examples.students(Role.TRAIN)[:CHECKED_STUDENTS]

    def loss_with(shared: Array) -> float:
        trainer.load_shared(shared.astype(np.float32))
        try:
            return float(losses(predict(model, examples, Role.TRAIN, students)).mean())
        except SiteError:
            return math.inf

    after = loss_with(weights + part["update"] / part["examples"]) / HARMFUL_FACTOR
    return after > math.log(2) and after > loss_with(weights)


def _slope(chance: Array, correct: Array, groups: Array) -> tuple[float, float]:
    """The regression slope of outcomes on chances within each group, and its standard error.

    Answers with the same chance are to one question or skill, so their errors are clustered.
    """

    def centred(values: Array) -> Array:
        means = np.bincount(groups, values) / np.bincount(groups).clip(min=1)
        departures: Array = values - means[groups]
        return departures

    x, y, question = centred(chance), centred(correct), np.unique(chance, return_inverse=True)[1]
    if len(np.unique(question[np.abs(x) > 1e-6])) < FEWEST_QUESTIONS_FOR_SLOPE:
        return 0.0, math.inf
    slope = x @ y / (x @ x)
    scores = x * (y - slope * x)
    # A few answers can happen to fit a slope exactly, so the error is at least that of coin flips.
    flips = x * np.sqrt(chance * (1 - chance))
    spread = max(np.linalg.norm(each) for each in (np.bincount(question, scores), scores, flips))
    return float(slope), float(spread / (x @ x))
