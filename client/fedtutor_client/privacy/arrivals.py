"""What happens to new answers before a run or a sync may use them.

They are first predicted from what the school knew before, which measures the gain. Then they are
checked for signs of a faulty export, and held until several students have new answers. Without
that wait, the difference between two sums could come from a few students.
"""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedtutor_client.data.records import category_codes
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.folder import ACCEPTED_EXPORT_FILE, MODEL_FILE
from fedtutor_client.folder.changes import DataWarning
from fedtutor_client.privacy.protected_scores import NoisedScorer
from fedtutor_client.privacy.sent_answers import EVERY_TABLE, AnswerHashes
from fedtutor_client.privacy.sync_log import SyncLog
from fedtutor_client.privacy.widely_used import FEWEST_STUDENTS_TO_HIDE_ONE
from fedtutor_client.scoring.replaying import replay, replay_estimator
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_client.training import screening
from fedtutor_common.aggregation import noise
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.gain import gain_sums

UNSCORED = np.empty(0), np.empty(0)

log = logging.getLogger(__name__)


@dataclass
class AnswerArrivals:
    """Records, scores and admits one school's new answers. Without a `folder`, nothing is
    scored."""

    site: str
    folder: Path | None
    sync_log: SyncLog
    secret: bytes
    evidence: LedgerEvidence
    """The other schools' evidence, from the last sync."""

    def note(self, attempts: Attempts, keys: AnswerHashes | None = None) -> None:
        """Record and score the answers that were not seen before. The school's first answers are
        not scored, since its model may have been trained on them."""
        keys, earlier = keys or AnswerHashes.of(attempts), self.sync_log.arrivals()
        is_new = ~keys.among([each.answers for each in earlier])
        if is_new.any():
            # A school that was restored from a backup may have scored some of them before.
            wanted = is_new & ~keys.among([*self.sync_log.sent_answers(EVERY_TABLE).values()])
            answers = keys.at(np.flatnonzero(is_new))
            scores = (
                self._scored(attempts, wanted, answers) if earlier and wanted.any() else UNSCORED
            )
            self.sync_log.add_arrival(time.time(), answers, *scores)

    def admitted(self, attempts: Attempts) -> tuple[Attempts, DataWarning | None]:
        """The answers that may be used now, and what is wrong with any of the others."""
        self.note(attempts, keys := AnswerHashes.of(attempts))
        arrivals, doubt = self.sync_log.arrivals(), None
        is_admitted = keys.among([each.answers for each in arrivals if each.state == "admitted"])
        is_sound, sound = np.zeros_like(is_admitted), []
        accepted = self.folder is not None and (self.folder / ACCEPTED_EXPORT_FILE).exists()
        for arrival in arrivals:
            if arrival.state == "admitted":
                continue
            is_new = keys.among([arrival.answers]) & ~is_admitted
            known = is_admitted | is_new
            found = screening.doubt_about_new_answers(
                _only(attempts, known), is_new[known], self.evidence, accepted=accepted
            )
            if found is None:
                is_sound |= is_new
                sound.append(arrival.number)
            elif (doubt := found) and arrival.state != "doubted":
                log.warning("%d new answers stay at the school. %s", is_new.sum(), found)
                self.sync_log.set_state([arrival.number], "doubted")
        if (
            len(np.unique(category_codes(attempts.frame, "student")[is_sound]))
            >= FEWEST_STUDENTS_TO_HIDE_ONE
        ):
            self.sync_log.set_state(sound, "admitted")
            is_admitted |= is_sound
        return _only(attempts, is_admitted), doubt

    def _scored(self, attempts: Attempts, wanted: Array, answers: Array) -> tuple[Array, Array]:
        """The `gain_sums` of the `wanted` answers, exact and noised."""
        path = self.folder and self.folder / MODEL_FILE
        if path is None or not (path.exists() or self.evidence.revision):
            return UNSCORED
        try:
            if path.exists():
                held = [(0, self.evidence)]
                federated = replay(ModelFile.load(path), self.site, attempts, wanted, held)
            else:
                federated = replay_estimator(attempts, wanted, self.evidence)
        except FedtutorError as error:
            log.warning("The new answers cannot be scored. %s", error)
            return UNSCORED
        scored = {"tally": federated, "earlier_tally": replay_estimator(attempts, wanted)}
        frame, seed = attempts.frame, noise.seed_for(self.secret, "gain", answers.tobytes())
        times = frame["time"].to_numpy(float)[wanted] if "time" in frame else np.empty(0)
        noised = NoisedScorer(frame, len(federated.rows), seed, detailed=True)
        return gain_sums(Scorer(frame).sums(scored), times), gain_sums(noised.sums(scored), times)


def _only(attempts: Attempts, keep: Array) -> Attempts:
    return attempts if keep.all() else attempts.where(keep)
