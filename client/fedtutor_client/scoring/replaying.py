"""A model as it is used: it predicts each of a school's answers, and only then learns of it."""

from collections.abc import Callable, Iterable

import numpy as np

from fedtutor_client.data.records import Numbering, Records, encode, ledger_ids, shared_ids
from fedtutor_client.data.table import Attempts
from fedtutor_client.data.wording import wording_ids
from fedtutor_client.estimation import filter as estimator
from fedtutor_client.estimation.evidence import Evidence, answers_in
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence, Refresh
from fedtutor_client.models.building import restore
from fedtutor_client.models.torch_state import using_threads
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile


def replay(
    stored: ModelFile,
    site: str,
    attempts: Attempts,
    wanted: Array,
    syncs: Iterable[tuple[int, LedgerEvidence]] = (),
) -> Predictions:
    """Predict answers as the school's server would have, each before it was given.

    Args:
        stored: The model.
        site: The site's name.
        attempts: All of its answers.
        wanted: [N] whether to predict each answer.
        syncs: For each sync, the number of answers that the school had by then, and the evidence
            that it held afterwards.
    """
    model = restore(stored)
    records, refresh = encode_with_ledger(attempts, model.catalogue, site)
    with using_threads(model.settings.threads):
        later = ((turn, refresh(evidence)) for turn, evidence in syncs)
        chances = model.tracker().replay_with_syncs(records, wanted, later)
    if not np.isfinite(chances).all():
        raise SiteError(Fault.NOT_FINITE)
    return Predictions(np.flatnonzero(wanted), chances, records.correct[wanted].astype(np.float64))


def replay_estimator(
    attempts: Attempts, wanted: Array, evidence: LedgerEvidence | None = None
) -> Predictions:
    """Like `replay`, with the estimator and no model. Without `evidence`, the school is alone."""
    records, refresh = encode_with_ledger(attempts, Catalogue(), "")
    federation = refresh(evidence or LedgerEvidence())(Evidence.empty())
    found = estimator.replay(answers_in(records), records.time_rank, wanted, federation)
    labels = records.correct[wanted].astype(np.float64)
    return Predictions(np.flatnonzero(wanted), found.predictions["full_marks"][wanted], labels)


def encode_with_ledger(
    attempts: Attempts, catalogue: Catalogue, site: str
) -> tuple[Records, Callable[[LedgerEvidence], Refresh]]:
    """The attempts as records, and a function that numbers the ledger's evidence in the same
    way."""
    records = encode(attempts, catalogue, site, numbering := Numbering(catalogue))
    skills, problems = numbering.skills, numbering.problems
    other_ids = ledger_ids(shared_ids(attempts, site, catalogue), wording_ids(attempts.wording))
    return records, lambda held: lambda base: held.laid_over(base, skills, problems, other_ids)
