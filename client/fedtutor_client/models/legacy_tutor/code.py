"""What a program says about its author's next try, from its runs of three normalised tokens."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.records import NONE, Records
from fedtutor_client.models.legacy_tutor.groups import Grouping, hashed
from fedtutor_common.protocol.arrays import Array, Arrays


@dataclass(frozen=True)
class Code:
    """The programs of N attempts."""

    phrases: Grouping
    """Each distinct run of tokens, hashed with its problem."""
    tokens: Array
    """[N] how many."""
    signature: Array
    """[N] equal for programs that are the same after normalisation."""
    unparsed: Array
    """Indices into `Records.programs`."""

    @classmethod
    def read(cls, records: Records, rows: int, cache: Path | None = None) -> "Code":
        used = np.unique(records.program[records.program != NONE])
        texts = [records.programs[index] for index in used.tolist()]
        programs = read_programs(texts, records.language, cache=cache)
        place = np.where(records.program == NONE, NONE, np.searchsorted(used, records.program))
        tokens = programs.tokens().take(place)
        attempt, token = tokens.list_indices(), tokens.values.astype(np.int64) + 1
        whole = attempt[:-2] == attempt[2:]
        attempt, run = (
            attempt[2:][whole],
            ((token[:-2] << 34) + (token[1:-1] << 17) + token[2:])[whole],
        )
        phrase = hashed(records.questions.problem[attempt], run, rows)
        bare = np.flatnonzero(tokens.lengths < 3)
        members = np.unique(np.concatenate([attempt * rows + phrase, bare * rows]))
        signature = np.bincount(attempt, run % 65_521, len(records)) % 2**24
        return cls(
            Grouping(*np.divmod(members, rows)), tokens.lengths, signature, used[~programs.parsed]
        )

    def facts(self, counts: Array, ease: Array) -> Arrays:
        """From each phrase's counts. A program fits if its phrases are those of right programs."""
        students, _, answers, right, _ = np.maximum(counts, 0).T
        usual = 1 / (1 + np.exp(-ease[self.phrases.question]))
        fit = (right - usual * answers) / (answers + 8)
        parts = np.column_stack([fit, np.minimum(fit, 0) ** 2, right < 0.5, np.log1p(students)])
        fit, misfit, unproven, common = self.phrases.mean(parts).T
        present = self.tokens > 0
        return {
            "size": present * (np.log1p(self.tokens) - 4.5),
            "fit": 12 * fit,
            "misfit": 12 * np.sqrt(misfit),
            "unproven": np.log1p(unproven * self.tokens) / 2,
            "common": common / 2,
        }
