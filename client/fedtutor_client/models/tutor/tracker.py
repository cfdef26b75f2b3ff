"""The tracker of `tutor`. Its chances depend on which answers it has, not on how they came."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch

from fedtutor_client.data.records import NONE, EncodedQuestions, Records
from fedtutor_client.estimation.evidence import ANSWER, Answers, Evidence
from fedtutor_client.estimation.ledger_evidence import Refresh
from fedtutor_client.models.sequences import SCORING_STEPS
from fedtutor_client.models.tracking import Tracker
from fedtutor_client.models.tutor.features import Inputs
from fedtutor_client.models.tutor.input_builder import TutorInputBuilder
from fedtutor_client.models.tutor.network import Network
from fedtutor_client.models.tutor.steps import RESULT, Steps, student_chunks
from fedtutor_common.protocol.arrays import Array


class SchoolTracker(Tracker):
    """Keeps each student's steps, and processes them again whenever their chances are asked for."""

    def __init__(self, model: Network, federation: Evidence) -> None:
        self._model, self._knowledge = model, TutorInputBuilder(federation)
        self._students: dict[str, Steps] = {}
        self._forgotten: list[Steps] = []
        """Forgotten students who are still counted. Removing them together later is far faster."""
        self._set_numbers: dict[tuple[int, ...], int] = {}
        self._skill_sets = np.zeros((0, 1), np.int32)

    def add(self, records: Records) -> None:
        self._take_out_forgotten()
        for _, part in student_chunks(records):
            new, numbers = Steps.of(part)[0], self._skill_set_numbers(part.questions)
            new.answers.rows["skill_set"] = numbers
            earlier = [self._steps_of(student) for student in part.students]
            added = (new[first:end] for first, end in pairwise(part.starts.tolist()))
            whole = Steps.of_students(
                [[*old, more] for old, more in zip(earlier, added, strict=True)], self._skill_sets
            )
            first_new = whole.answers.starts[1:] - np.diff(part.starts)
            self._knowledge.extend(whole, np.arange(len(whole)) >= first_new[whole.student])
            spans = pairwise(whole.answers.starts.tolist())
            for student, (first, end) in zip(part.students, spans, strict=True):
                self._students[student] = whole[first:end]

    def forget(self, student: str) -> None:
        self._forgotten += self._steps_of(student)
        self._students.pop(student, None)

    def chances(self, students: Sequence[str], questions: EncodedQuestions, times: Array) -> Array:
        self._take_out_forgotten()
        rows, results = np.zeros(len(questions), ANSWER), np.full(len(questions), np.nan, RESULT)
        rows["question"], rows["mark"] = (questions.at_school or questions).problem, np.nan
        rows["skill_set"] = self._skill_set_numbers(questions)
        answers = Answers(rows, np.array([0, len(rows)]), self._skill_sets)
        asked, chances = Steps(answers, results, np.full(len(rows), None)), []
        for student, rows["time"] in zip(students, times, strict=True):
            steps = Steps.of_students([[*self._steps_of(student), asked]], self._skill_sets)
            inputs = self._knowledge.inputs(steps, ~steps.is_answer, np.ones(1, bool))
            chances.append(self._predicted(inputs, questions))
        return np.reshape(chances, (len(students), len(questions)))

    def replay(self, records: Records, wanted: Array) -> Array:
        return self.replay_with_syncs(records, wanted, ())

    def refresh(self, refresh: Refresh) -> None:
        self._knowledge.refresh(refresh)

    def replay_with_syncs(
        self, records: Records, wanted: Array, syncs: Iterable[tuple[int, Refresh]]
    ) -> Array:
        inputs = self._knowledge.replayed_inputs(
            Steps.of(records)[0], records.time_rank, wanted, syncs
        )
        self.add(records)
        return self._predicted(inputs, records.questions.take(wanted))

    @torch.no_grad()
    def _predicted(self, inputs: Inputs, questions: EncodedQuestions) -> Array:
        chances = np.empty(len(questions))
        for start in range(0, len(chances), SCORING_STEPS):
            rows = np.arange(start, min(start + SCORING_STEPS, len(chances)))
            batch = self._model.batch(inputs.take(rows), questions.take(rows))
            chances[rows] = self._model(batch).sigmoid().numpy(force=True)
        return chances

    def _steps_of(self, student: str) -> list[Steps]:
        return [self._students[student]] if student in self._students else []

    def _take_out_forgotten(self) -> None:
        if students := [[each] for each in self._forgotten]:
            self._knowledge.add(Steps.of_students(students, self._skill_sets), -1)
            self._forgotten = []

    def _skill_set_numbers(self, questions: EncodedQuestions) -> Array:
        """[N] the number of each question's set of skills. A set keeps its number between calls."""
        own, known = questions.at_school or questions, self._set_numbers
        sets = (tuple(skill for skill in each if skill != NONE) for each in own.skill_sets.tolist())
        numbers = np.array([known.setdefault(each, len(known)) for each in sets], np.int32)
        if len(known) > len(self._skill_sets):
            self._skill_sets = np.full((len(known), max(map(len, known))), NONE, np.int32)
            for each, number in known.items():
                self._skill_sets[number, : len(each)] = each
        found: Array = numbers[own.skill_set]
        return found
