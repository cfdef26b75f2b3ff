"""A model as it is used: it predicts each of a school's answers, and only then learns of it."""

import numpy as np

from fedtutor_client.data.records import encode
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import restore
from fedtutor_client.models.isolation import using_threads
from fedtutor_client.training.loop import Predictions
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile


def replay(stored: ModelFile, site: str, attempts: Attempts, wanted: Array) -> Predictions:
    """What the school's server would have said before each answer at which `wanted` is true."""
    model = restore(stored)
    records = encode(attempts, model.catalogue, site)
    with using_threads(model.settings.threads):
        chances = model.tracker().replay(records, wanted)
    if not np.isfinite(chances).all():
        raise SiteError(Fault.NOT_FINITE)
    return Predictions(np.flatnonzero(wanted), chances, records.correct[wanted].astype(np.float64))
