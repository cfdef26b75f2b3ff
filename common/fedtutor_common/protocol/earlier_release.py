"""What release 0.2.0 had summed, as the ledger's first entry. Those answers are not sent again."""

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.ledger import LedgerRows
from fedtutor_common.protocol.syncs import EVIDENCE_COLUMNS

ENTRY = "counts"
"""Follows the id of the run whose counts they are, in the entry's name."""


def as_evidence(problems: list[str], students: Array, answers: Array, right: Array) -> LedgerRows:
    """Rows of the question evidence. That release did not count tries apart, so all are first."""
    values = np.zeros((len(problems), EVIDENCE_COLUMNS))
    values[:, :3] = np.column_stack([students, answers, right])
    return LedgerRows(ids=tuple(problems), values=values.ravel())
