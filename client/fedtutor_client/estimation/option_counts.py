"""How many students chose each listed option of a shared question, summed through the ledger.

A first try adds 1 to the cell of its options, or to none. No text is sent, and a response that is
not a choice among listed options has no cell.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import pandas as pd

from fedtutor_client.data.bank.options import (
    chosen_options,
    option_texts,
    options_from_letters,
    question_from_wording,
)
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.drafts.marking import normalise_response
from fedtutor_client.data.records import NONE, Records, category_codes
from fedtutor_client.data.split import Role, stable_hash
from fedtutor_client.data.table import Attempts
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import ANSWER_NOISE, Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue
from fedtutor_common.protocol.syncs import OPTION_COLUMNS, OPTIONS

NOISE = 15.0
"""On each cell, in units of `ANSWER_NOISE`. Another response moves two cells by 1 each."""
MOST_OPTIONS, MOST_COMBINED = 8, 4
"""Any one of so many options has a cell, and so has any set among the first few."""
LARGEST_ERROR = 0.1
"""Shares are given only once a cell's noise is under this share of the students."""
SURELY_CHOSEN = 3.0
"""A cell is taken for more than noise from this many standard deviations."""

ChosenOptions = tuple[int, ...]
"""The places of the chosen options."""
_STUDENTS, _VARIANCE, _FIRST_CELL = range(3)
_CHOICES: list[ChosenOptions] = [(place,) for place in range(MOST_OPTIONS)]
_CHOICES += [c for n in range(2, MOST_COMBINED + 1) for c in combinations(range(MOST_COMBINED), n)]
_BY_LETTER = {choice: _FIRST_CELL + place for place, choice in enumerate(_CHOICES)}
_BY_TEXT = range(_FIRST_CELL + len(_CHOICES), OPTION_COLUMNS)


class OptionCounts(Statistic):
    """It is summed in syncs, and is part of no run.

    Args:
        catalogue: The sync's. Its bank lists options, and otherwise the export's wording does.
        attempts: All the school's answers.
        records: The same, numbered by the catalogue.
    """

    def __init__(self, catalogue: Catalogue, attempts: Attempts, records: Records) -> None:
        self._rows, self._problem = catalogue.problem_rows, records.questions.problem
        self._cell, self._counts = np.full(len(records), NONE), np.zeros(len(records), bool)
        frame = attempts.frame
        if not {"problem", "response"} <= {*frame}:
            return
        columns = {name: category_codes(frame, name) for name in ("problem", "response", "key")}
        is_first = ~frame.duplicated(["student", "problem"]).to_numpy()
        first = pd.DataFrame(columns)[is_first & (self._problem != UNSEEN)]
        problems, responses, keys = ([*attempts.ids(name), ""] for name in columns)
        ids = ["", *catalogue.problems]
        for (problem, response, key), places in first.groupby([*columns]).indices.items():
            rows, wording = first.index[places], attempts.wording.get(problems[problem], "")
            listed = catalogue.questions.get(ids[self._problem[rows[0]]])
            options = option_texts(
                listed if listed and listed.options else question_from_wording(wording)
            )
            # Whether an answer is counted must not depend on its response.
            if options or (options_from_letters(keys[key]) if keys[key] else not wording):
                given = responses[response]
                choice = chosen_options(given, options) if options else options_from_letters(given)
                self._counts[rows], self._cell[rows] = True, _cells(options).get(choice, NONE)

    def tables(self) -> dict[str, Table]:
        noise = np.full(OPTION_COLUMNS, NOISE)
        noise[[_STUDENTS, _VARIANCE]] = 1, 0
        shape = self._rows, OPTION_COLUMNS
        return {
            OPTIONS: Table(
                shape, _STUDENTS, by="problem", blur=np.diag(noise), variance_column=_VARIANCE
            )
        }

    def ready(self, cohort: Cohort) -> Array:
        ready: Array = self._counts[cohort.whole[1] if cohort.whole else ...]
        return ready

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        rows = cohort.whole[1] if cohort.whole else np.arange(len(cohort.records))
        rows = rows[self._counts[rows] & (cohort.roles != Role.TEST)[cohort.records.student]]
        table, listed = np.zeros((self._rows, OPTION_COLUMNS)), rows[self._cell[rows] != NONE]
        np.add.at(table, (self._problem[rows], _STUDENTS), 1)
        np.add.at(table, (self._problem[listed], self._cell[listed]), 1)
        return {OPTIONS: table}


def option_shares(
    row: Array, options: tuple[str, ...], seen: Sequence[ChosenOptions]
) -> dict[ChosenOptions, float]:
    """Of the other schools' students who chose listed options, the share who made each choice.

    Args:
        row: The ledger's totals for one question.
        options: Its options, if the school knows them. Schools that do not have counted letters.
        seen: Choices that are wanted even if few made them. Without `options`, any other that
            cannot be told from noise is left out.
    """
    spread = ANSWER_NOISE * NOISE * math.sqrt(max(row[_VARIANCE], 0))
    if row[_STUDENTS] * LARGEST_ERROR < spread:
        return {}
    for texts in (options, ()) if options else ((),):
        cells = _cells(texts)
        block = _BY_TEXT if texts else _BY_LETTER.values()
        common = {cell for cell in block if row[cell] > SURELY_CHOSEN * spread}
        wanted = {c for c in cells if c in seen or cells[c] in common}
        last = len(options) - 1 if options else max(map(max, wanted), default=NONE)
        choices = [c for c in cells if max(c) <= last and (len(c) == 1 or c in wanted)]
        # A common cell that is none of these is an option that only other schools offer.
        total = row[[*common | {cells[choice] for choice in choices}]].clip(min=0).sum()
        if common and total * LARGEST_ERROR >= spread and total >= row[_STUDENTS] / 3:
            return {choice: float(max(row[cells[choice]], 0) / total) for choice in choices}
    return {}


@lru_cache(2**14)
def _cells(options: tuple[str, ...]) -> dict[ChosenOptions, int]:
    """The column of each choice. With `options`, it follows from their texts, in any order."""
    if not options:
        return _BY_LETTER
    texts = [normalise_response(option) for option in options]
    order, found = sorted(range(len(texts)), key=texts.__getitem__), dict[ChosenOptions, int]()
    for ranks in (each for each in _CHOICES if max(each) < len(order)):
        start = stable_hash("\n".join(texts[order[rank]] for rank in ranks))
        cells = (_BY_TEXT[(start + step) % len(_BY_TEXT)] for step in range(len(_BY_TEXT)))
        choice = tuple(sorted(order[rank] for rank in ranks))
        found[choice] = next(cell for cell in cells if cell not in found.values())
    return found
