"""What the syncs have brought one school, as it can tell from its own folder."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fedtutor_client.data.records import ledger_ids
from fedtutor_client.data.table import Attempts
from fedtutor_client.data.wording import wording_ids
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.privacy.sent_answers import AnswerHashes
from fedtutor_client.privacy.sync_log import SyncLog
from fedtutor_common.scoring.gain import GainHistory

FEW_SHARED = 0.25
"""Below this share of its questions, a school is told how to match more of them."""


@dataclass(frozen=True)
class SyncStatus:
    """It is exact, and none of it leaves the school.

    Attributes:
        synced_at: When the evidence that the school holds was summed. None before any sync.
        questions: The number that its students have answered.
        shared: Of those, the number on which it has other schools' evidence.
        unworded: Of the rest, the number that have no wording to be recognised by.
        gain: On the school's own answers.
    """

    synced_at: float | None
    questions: int
    shared: int
    unworded: int
    gain: GainHistory

    @classmethod
    def of(cls, folder: Path, attempts: Attempts) -> "SyncStatus":
        """For the site in `folder`, which has these answers."""
        evidence, by_wording = LedgerEvidence.load(folder), wording_ids(attempts.wording)
        ids = ledger_ids({problem: problem for problem in attempts.ids("problem")}, by_wording)
        unmatched = [problem for problem in ids if not evidence.knows(ids[problem])]
        with closing(SyncLog(folder)) as log:
            scored = [(each.time, each.gain) for each in log.arrivals() if len(each.gain)]
        return cls(
            synced_at=evidence.synced_at or None,
            questions=len(ids),
            shared=len(ids) - len(unmatched),
            unworded=sum(problem not in by_wording for problem in unmatched),
            gain=GainHistory.of(scored),
        )

    def in_words(self) -> str:
        """How many questions are shared and, if that is few, what to do."""
        if self.synced_at is None:
            return "No sync has reached the school yet."
        found = f"Other schools have answered {self.shared:,} of its {self.questions:,} questions."
        if self.shared >= FEW_SHARED * self.questions:
            return found
        if self.unworded:
            return (
                f"{found} Of the rest, {self.unworded:,} have no wording to be recognised by. "
                "Export them with their wording, or give them the ids of the federation's "
                "curriculum."
            )
        return f"{found} To gain more, agree on common quizzes with the other schools."


def doubted_answers(folder: Path, attempts: Attempts) -> int:
    """The number of these answers that looked faulty at a sync, and so stay at the school."""
    with closing(SyncLog(folder)) as log:
        doubted = [each.answers for each in log.arrivals() if each.state == "doubted"]
    return int(AnswerHashes.of(attempts).among(doubted).sum()) if doubted else 0
