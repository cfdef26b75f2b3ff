"""What a school knows of the questions: the federation's evidence, and its own answers."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from fedtutor_client.estimation.evidence import ANSWER, Answers, Evidence
from fedtutor_client.estimation.filter import FilterOutput, add_evidence, estimate, replay
from fedtutor_client.estimation.ledger_evidence import Refresh
from fedtutor_client.models.tutor.contexts import ContextCounts, Contexts, counts_so_far, own_counts
from fedtutor_client.models.tutor.distances import Solutions, features_so_far
from fedtutor_client.models.tutor.features import Inputs, features_by_name
from fedtutor_client.models.tutor.history import PROBLEM_BLOCK_SIZES, History, problem_block_of
from fedtutor_client.models.tutor.steps import RESULT, Steps
from fedtutor_common.protocol.arrays import Array, Arrays


class TutorInputBuilder:
    """A school's evidence, context counts and working programs, which give the network's inputs.

    All are sums over students, so the order in which students were added does not matter.

    Args:
        federation: The other schools' evidence, with a row for each of the catalogue's ids.
    """

    def __init__(self, federation: Evidence) -> None:
        self._federation = self._trained_with = federation
        self._school = Evidence.empty(len(federation.skills), len(federation.questions))
        self._solutions = Solutions()
        self._counts, self._runs, questions = ContextCounts(), {}, federation.questions
        answers = questions["first_tries"] + questions["retries"].sum(1)
        marks = questions["marks"] + questions["retry_marks"].sum(1)
        for name in PROBLEM_BLOCK_SIZES:
            run = problem_block_of(np.arange(len(questions)), name)
            sums = np.column_stack([np.bincount(run, each) for each in (answers, marks)])
            self._runs[name] = np.vstack([sums, [0, 0]])

    def refresh(self, refresh: Refresh) -> None:
        self._federation = refresh(self._trained_with)

    def add(self, steps: Steps, sign: int = 1) -> None:
        """Add students' whole histories, or with a `sign` of -1 remove them."""
        self._count(steps, np.ones(len(steps), bool), sign)
        add_evidence(self._school, steps.answers, float(sign))

    def extend(self, steps: Steps, is_new: Array) -> None:
        """Add new steps of students whose earlier steps were added before.

        The result is the same as adding each whole history once.

        Args:
            steps: The students' whole histories, including the new steps.
            is_new: [N] true at the new steps, which are the last of each history.
        """
        self._count(steps, is_new, 1)
        rows, starts, skill_sets = steps.answers
        old = np.flatnonzero(~is_new)
        add_evidence(self._school, Answers(rows[old], old.searchsorted(starts), skill_sets), -1.0)
        add_evidence(self._school, steps.answers)

    def _count(self, steps: Steps, chosen: Array, sign: int) -> None:
        contexts = Contexts.counted_in(self._history(steps), chosen)
        self._counts.add(contexts.key, steps.results["correct"][contexts.row], sign)
        self._solutions.add(steps, chosen, sign)

    def inputs(self, steps: Steps, rows: Array, counted: Array) -> Inputs:
        """Return the network's inputs, from a student's earlier answers and all other students'.

        Args:
            steps: The students' whole histories.
            rows: [N] true at the steps whose inputs are returned.
            counted: [students] whether each student has been added.
        """
        return Inputs.of(*self._estimates_and_features(steps, rows, counted)).take(
            np.flatnonzero(rows)
        )

    def replayed_inputs(
        self, steps: Steps, turn: Array, rows: Array, syncs: Iterable[tuple[int, Refresh]]
    ) -> Inputs:
        """Return the network's inputs for each step, from only the steps that came before it.

        Args:
            steps: All the school's steps.
            turn: [N] each step's position in the order in which the answers came.
            rows: [N] true at the steps whose inputs are returned.
            syncs: As in `Tracker.replay_with_syncs`.
        """
        history = self._history(steps)
        wanted = Contexts.looked_up_for(history, rows)
        counts = counts_so_far(history, turn, Contexts.counted_in(history, steps.is_answer), wanted)
        later = ((start, refresh(self._trained_with)) for start, refresh in syncs)
        estimates = replay(
            steps.answers, turn, rows, self._federation, later=later, groups=history.groups
        )
        features = features_by_name(history, estimates, wanted, counts, self._runs)
        features |= features_so_far(history, rows, turn)
        return Inputs.of(history, estimates, features).take(np.flatnonzero(rows))

    def _estimates_and_features(
        self, steps: Steps, rows: Array, counted: Array
    ) -> tuple[History, FilterOutput, Arrays]:
        history = self._history(steps)
        wanted = Contexts.looked_up_for(history, rows)
        own = own_counts(history, Contexts.counted_in(history, steps.is_answer), wanted)
        counts = self._counts.at(wanted.key) - own * counted[steps.student[wanted.row], None]
        estimates = estimate(
            steps.answers, self._school, self._federation, counted=counted, groups=history.groups
        )
        features = features_by_name(history, estimates, wanted, counts, self._runs)
        return history, estimates, features | self._solutions.features(history, rows, counted)

    def _history(self, steps: Steps) -> History:
        """Add rows of evidence for new skills and problems, and return the steps' `History`."""
        skill, question = steps.answers.skill_sets.max(initial=0), steps.question.max(initial=0)
        self._school, self._federation = (
            each
            if skill < len(each.skills) and question < len(each.questions)
            else each.with_room_for(steps.answers)
            for each in (self._school, self._federation)
        )
        return History(steps)

    @staticmethod
    @cache
    def feature_names() -> tuple[str, ...]:
        """The names of the features, in the order of the network's input columns."""
        answers = Answers(np.zeros(1, ANSWER), np.arange(2), np.zeros((1, 1), np.int32))
        steps = Steps(answers, np.zeros(1, RESULT), np.full(1, None))
        none = np.zeros(1, bool)
        return tuple(
            TutorInputBuilder(Evidence.empty())._estimates_and_features(steps, none, none)[2]
        )
