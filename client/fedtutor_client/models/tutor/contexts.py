"""Counts of how well a school's other students did in the same context.

An example of a context is a problem together with the result of the last try at it. These counts
never leave the school.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.models.tutor.history import PROBLEM_BLOCK_SIZES, History
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

CONTEXT_KINDS = (*PROBLEM_BLOCK_SIZES, "situation", "transition", "phrase")
"""The kinds of context.

Each of `PROBLEM_BLOCK_SIZES` is a block of neighbouring problems. A *situation* is a problem with
the result of the last try at it. A *transition* is a problem with the previous problem and how that
went. Both include the number of wrong tries so far. A *phrase* is a problem with three consecutive
tokens of a program.
"""
MOST_MISSES_IN_CONTEXT = 12
"""A context treats more wrong tries in a row than this as this many."""


class Contexts(NamedTuple):
    """M pairs of a step and a context."""

    row: Array
    """[M] the step's row."""
    kind: Array
    """[M] an index into `CONTEXT_KINDS`."""
    key: Array
    """[M] a hash that identifies the context, including its kind."""

    @classmethod
    def counted_in(cls, history: History, chosen: Array) -> "Contexts":
        """Return the contexts whose counts the answers add their outcomes to.

        `chosen` is a mask over the steps. An answer's phrases come from its own program.
        """
        return cls._of(history, chosen, history.steps.programs)

    @classmethod
    def looked_up_for(cls, history: History, chosen: Array) -> "Contexts":
        """Return the contexts whose counts are used to predict the steps.

        `chosen` is a mask over the steps. A step's phrases come from the program of the student's
        last try at the problem.
        """
        programs = np.append(history.steps.programs, np.full(1, None))
        return cls._of(history, chosen, programs[history.previous("problem")])

    @classmethod
    def _of(cls, history: History, chosen: Array, programs: Array) -> "Contexts":
        question, results = history.steps.question, history.steps.results
        outcome = np.nan_to_num(results["correct"]) + 1
        result = outcome + 4 * np.nan_to_num(results["compiled"] + 1)
        result += 16 * np.nan_to_num(np.rint(100 * results["score"]) + 1)
        misses = history.misses.clip(max=MOST_MISSES_IN_CONTEXT)
        situation = history.last(result, "problem") * 16 + misses
        went_well = (history.misses == 0) & (results["correct"] == 1)
        transition = history.value_before_current_tries(2 * question + went_well) * 16 + misses
        every, coded = np.flatnonzero(chosen), np.flatnonzero(chosen & programs.astype(bool))
        phrases = [program.phrases for program in programs[coded]]
        of_phrase = np.repeat(coded, np.fromiter(map(len, phrases), int))
        parts = [
            *((every, runs[every], np.ones_like(every)) for runs in history.runs.values()),
            (every, question[every], situation[every]),
            (every, question[every], transition[every]),
            (of_phrase, question[of_phrase], np.concatenate([*phrases, every[:0]])),
        ]
        kind = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
        row, subject, detail = (
            np.concatenate(c, dtype=np.int64, casting="unsafe") for c in zip(*parts, strict=True)
        )
        kept = (subject != UNSEEN) & (detail != 0)
        return cls(
            row[kept],
            kind[kept],
            _hashed(subject[kept] * len(CONTEXT_KINDS) + kind[kept], detail[kept]),
        )


class ContextCounts:
    """The number of answers and of right answers in each context."""

    def __init__(self) -> None:
        self._keys, self._counts = np.empty(0, np.int64), np.empty((0, 2), np.int32)

    def add(self, keys: Array, correct: Array, sign: int = 1) -> None:
        """Count an answer in each context of `keys`, or with a `sign` of -1 subtract it."""
        which, distinct = pd.factorize(keys)
        if len(new := np.sort(distinct[~self._find(distinct)[1]])):
            places = self._keys.searchsorted(new)
            self._keys = np.insert(self._keys, places, new)
            self._counts = np.insert(self._counts, places, 0, axis=0)
        self._counts[self._find(distinct)[0]] += sign * _totals(which, correct, len(distinct))

    def at(self, keys: Array) -> Array:
        """[M, 2] the answers and the right answers in each context of `keys`, or zeros."""
        places, is_known = self._find(keys)
        found = np.zeros((len(keys), 2), np.int32)
        found[is_known] = self._counts[places[is_known]]
        return found

    def _find(self, keys: Array) -> tuple[Array, Array]:
        places = self._keys.searchsorted(keys)
        is_known = places < len(self._keys)
        is_known[is_known] = self._keys[places[is_known]] == keys[is_known]
        return places, is_known


def own_counts(history: History, counted: Contexts, wanted: Contexts) -> Array:
    """[M, 2] for each of `wanted`, the answers and right answers that its own student has in it.

    Args:
        history: The students' steps.
        counted: The contexts that all of their answers were counted in.
        wanted: The M contexts to look up.
    """
    student, correct = history.steps.student, history.steps.results["correct"][counted.row]
    keys = (_hashed(student[each.row], each.key) for each in (counted, wanted))
    which, distinct = pd.factorize(np.concatenate([*keys]))
    found: Array = _totals(which[: len(correct)], correct, len(distinct))[which[len(correct) :]]
    return found


def counts_so_far(history: History, turn: Array, counted: Contexts, wanted: Contexts) -> Array:
    """[M, 2] for each of `wanted`, other students' answers and right answers in it before its step.

    Args:
        history: The students' steps.
        turn: [N] each step's position in the order in which the school's answers came.
        counted: The contexts that the answers are counted in.
        wanted: The M contexts to look up.
    """
    rows, keys = np.r_[wanted.row, counted.row], np.r_[wanted.key, counted.key]
    adds = np.zeros((len(rows), 2), np.int32)
    adds[len(wanted.row) :] = 1
    adds[len(wanted.row) :, 1] = history.steps.results["correct"][counted.row]

    def before(keys: Array) -> Array:
        order = np.lexsort((turn[rows], keys))
        running = adds[order].cumsum(0) - adds[order]
        found = np.empty_like(running)
        found[order] = running - running[keys[order].searchsorted(keys[order])]
        return np.asarray(found[: len(wanted.row)])

    found: Array = before(keys) - before(_hashed(history.steps.student[rows], keys))
    return found


def _totals(which: Array, correct: Array, size: int) -> Array:
    columns = (np.bincount(which, weights, size) for weights in (None, correct))
    return np.column_stack([*columns]).astype(np.int32)


def _hashed(one: Array, other: Array) -> Array:
    """Return a 64-bit hash of each pair of numbers."""
    mixed = one.astype(np.uint64) * np.uint64(0xD6E8FEB86659FD93) + other.astype(np.uint64)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(mixed.view(np.int64))
