"""A model's predictions of a site's answers, beside what happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import restore
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.models.torch_state import using_threads
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import log_losses


@dataclass(frozen=True)
class Predictions:
    """Three columns of one length.

    Attributes:
        rows: Each predicted answer's row in the site's table of attempts.
        chances: The predicted chance that it is right.
        labels: 1 if it was right, and otherwise 0.
    """

    rows: Array
    chances: Array
    labels: Array

    def take(self, keep: Array | slice) -> "Predictions":
        return Predictions(self.rows[keep], self.chances[keep], self.labels[keep])


def concatenated(parts: Sequence[Predictions]) -> Predictions:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Predictions(*map(np.concatenate, columns))


def losses(made: Predictions) -> Array:
    """[P] the log loss of each prediction."""
    return log_losses(made.chances, made.labels)


@torch.no_grad()
def predict(
    model: Model, examples: Examples, role: Role, students: Array | None = None
) -> Predictions:
    """Predict the examples of one role.

    Args:
        model: It is left in evaluation mode.
        examples: From `model.examples`.
        role: Whether to predict the training, the validation or the test examples.
        students: The indices of the only students to predict. By default, all of that role.
    """
    model.eval()
    parts: list[tuple[Array, ...]] = [(np.empty(0, np.int64), *np.empty((2, 0), np.float32))]
    with using_threads(model.settings.threads):
        for batch in examples.batches(role, students=students):
            chances = model(batch).sigmoid()
            parts.append((batch.rows, chances.numpy(force=True), batch.labels.numpy(force=True)))
    predictions = Predictions(*map(np.concatenate, zip(*parts, strict=True)))
    if not np.isfinite(predictions.chances).all():
        raise SiteError(Fault.NOT_FINITE)
    return predictions


def predict_held_out(
    site: str,
    attempts: Attempts,
    stored: ModelFile,
    split: Split,
    *,
    roles: Sequence[Role] = (Role.TEST,),
    cache: Path | None = None,
) -> Predictions:
    """Predict held-out students' answers with a stored model.

    Args:
        site: The site's name, which is part of the ids that only it has.
        attempts: All of the site's answers.
        stored: The model.
        split: The students' roles.
        roles: The roles whose answers to predict.
        cache: The folder in which parsed programs are kept, if any.
    """
    model = restore(stored)
    counted = (False,) * len(model.blueprint().counts)
    examples = model.examples(
        Cohort(encode(attempts, model.catalogue, site), split, counted, cache)
    )
    return concatenated([predict(model, examples, role) for role in roles])
