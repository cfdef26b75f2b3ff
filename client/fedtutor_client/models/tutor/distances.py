"""How far a student's latest programs are from their classmates' working ones, and how much they
change from one try to the next. Programs never leave the school."""

from collections import Counter, defaultdict

import numpy as np

from fedtutor_client.code.distance import WorkingPrograms, edit_distance
from fedtutor_client.data.records import NONE
from fedtutor_client.models.tutor.history import History
from fedtutor_client.models.tutor.steps import Steps
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

RECENT_PROGRAM_ANSWERS = 12
"""Features use this many of a student's latest answers, and the last try at the step's problem."""
FEATURES = (
    *("program distance", "program relative distance", "program is near", "program is broken"),
    *("program edit", "program is unchanged", "programs' edit", "programs' distance"),
    *("programs' distance when right", "program distance on any problem"),
)


class Solutions:
    """A school's working programs, by problem."""

    def __init__(self) -> None:
        self._working = defaultdict[int, WorkingPrograms](WorkingPrograms)

    def add(self, steps: Steps, chosen: Array, sign: int = 1) -> None:
        """Add the working programs of the `chosen` steps, or with a `sign` of -1 remove them."""
        for row in np.flatnonzero(chosen & _has_working_program(steps)).tolist():
            self._working[steps.question[row]].add(steps.programs[row].tokens, sign)

    def features(self, history: History, wanted: Array, counted: Array) -> Arrays:
        """Return `FEATURES` by name, each [N], measured against other students' working programs.

        Args:
            history: The students' N steps.
            wanted: [N] true at the steps whose features are needed.
            counted: [students] whether each student's programs were added with `add`.
        """
        steps, own = history.steps, defaultdict[tuple[int, int], Counter[str]](Counter)
        if not steps.has_program.any():
            return _no_features(steps)
        for row in np.flatnonzero(_has_working_program(steps) & counted[steps.student]).tolist():
            own[steps.student[row], steps.question[row]][steps.programs[row].tokens] += 1
        program_rows, distances = (
            _earlier_program_rows(history, wanted),
            np.full(len(steps) + 1, np.nan),
        )
        for row in np.unique(program_rows[program_rows != NONE]).tolist():
            theirs = own[steps.student[row], problem := steps.question[row]]
            distances[row] = self._working[problem].distance(steps.programs[row].tokens, theirs)
        return _features(history, program_rows, distances[program_rows])


def features_so_far(history: History, wanted: Array, turn: Array) -> Arrays:
    """Return `FEATURES` by name, each [N], from only the working programs that came before a step.

    Args:
        history: The students' N steps.
        wanted: [N] true at the steps whose features are needed.
        turn: [N] each step's position in the order in which the school's answers came.
    """
    steps = history.steps
    if not steps.has_program.any():
        return _no_features(steps)
    working = defaultdict[int, WorkingPrograms](WorkingPrograms)
    own = defaultdict[tuple[int, int], Counter[str]](Counter)
    # Cached distances by problem. They are cleared when the problem gains a working program.
    known = defaultdict[int, dict[int, float]](dict)
    program_rows, works = _earlier_program_rows(history, wanted), _has_working_program(steps)
    distances = np.full(program_rows.shape, np.nan)
    students, problems = steps.student.tolist(), steps.question.tolist()
    for row in turn.argsort().tolist():
        for place, earlier in enumerate(program_rows[row].tolist()):
            if earlier != NONE:
                if earlier not in known[problem := problems[earlier]]:
                    tokens, theirs = steps.programs[earlier].tokens, own[students[row], problem]
                    known[problem][earlier] = working[problem].distance(tokens, theirs)
                distances[row, place] = known[problem][earlier]
        if works[row]:
            working[problems[row]].add(steps.programs[row].tokens)
            own[students[row], problems[row]][steps.programs[row].tokens] += 1
            known[problems[row]].clear()
    return _features(history, program_rows, distances)


def _has_working_program(steps: Steps) -> Array:
    works: Array = steps.has_program & (steps.results["correct"] == 1) & (steps.question != UNSEEN)
    return works


def _earlier_program_rows(history: History, wanted: Array) -> Array:
    """[N, 1 + RECENT] the rows of the last try at each step's problem and of the latest answers.

    An entry is `NONE` if that answer has no program, or if the step is not `wanted`.
    """
    before = np.append(history.previous("student"), NONE)
    columns = [history.previous("problem"), before[:-1]]
    while len(columns) <= RECENT_PROGRAM_ANSWERS:
        columns.append(before[columns[-1]])
    rows = np.column_stack(columns)
    return np.where(wanted[:, None] & np.append(history.steps.has_program, False)[rows], rows, NONE)


def _no_features(steps: Steps) -> Arrays:
    return dict.fromkeys(FEATURES, np.zeros(len(steps), np.float32))


def _features(history: History, program_rows: Array, distances: Array) -> Arrays:
    programs, previous = history.steps.programs, history.previous("problem")
    size, broken, edit = np.full((3, len(programs) + 1), np.nan)
    for row in np.unique(program_rows[program_rows != NONE]).tolist():
        size[row], broken[row] = len(programs[row].tokens), programs[row].is_broken
        if previous[row] != NONE and programs[previous[row]]:
            edit[row] = edit_distance(programs[row].tokens, programs[previous[row]].tokens)
    last, recent, log_distances = program_rows[:, 0], program_rows[:, 1:], np.log1p(distances)
    if_right = np.where(history.steps.results["correct"][recent] == 1, 1, np.nan)

    def mean(values: Array) -> Array:
        found: Array = np.nansum(values, 1) / (np.isfinite(values).sum(1) + 1.5)
        return found

    columns = (
        log_distances[:, 0] - 2.3,
        4 * (distances[:, 0] / size[last]).clip(max=1) - 1,
        2 * np.exp(-distances[:, 0] / 3),
        broken[last],
        np.log1p(edit[last]) - 1.5,
        edit[last] == 0,
        2 * mean(np.log1p(edit[recent]) - 1.5),
        2 * mean(log_distances[:, 1:] - 2.5),
        2 * mean((log_distances[:, 1:] - 2) * if_right),
        log_distances[:, 1] - 2.3,
    )
    return {name: np.nan_to_num(column) for name, column in zip(FEATURES, columns, strict=True)}
