"""Which round is the best so far, although schools come and go between validations.

Rounds are compared by validation log loss, which is steadier than AUC and keeps chances calibrated.
Two losses compare only on the same students. Scoring the best round again without an absent school
would show that school's part, so its loss on the schools that are left is estimated instead.
"""

import hashlib
import math
from collections.abc import Collection

from fedtutor_common.schema import Schema
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_server.training.results import Validation

ABSENCE_FACTOR = 1.1
"""When a school joins or leaves, the loss relative to a constant guess may rise by this factor."""
HURT_FACTOR = 1.25
"""A round has diverged if its loss is more than this multiple of the best round's."""
FEWEST_PREDICTIONS_TO_UNDO = 200
"""With fewer, the loss jumps about too much to say that a round has hurt."""
LOSS_DIFFERENCE_SPREAD = 0.15
"""The standard deviation, over answers, of the difference between two rounds' losses."""
VAGUE_SHARE = 0.1
"""A loss whose margin is a larger share of it than this rests on too few students."""


class RoundSelection(Schema):
    """How the latest validated round compares with the best one. It is stored in checkpoints."""

    best_losses: dict[str, float] = {}
    """The best round's loss on each set of schools, by the set's digest."""
    behind: float = 1
    """The latest round's loss, as a multiple of the best round's."""
    share_of_constant: float | None = None
    """The latest round's loss, as a share of a constant guess's on the same answers."""
    is_best: bool = True

    def after(
        self, scored: Validation, sites: Collection[str], *, anneals: bool = False
    ) -> "RoundSelection":
        """With one more round, which `sites` have validated.

        A run that `anneals` is at its best near its end, so an earlier round must be far better.
        """
        doubt = anneals * _doubt(scored.metrics)
        key, loss = hash_of_sites(sites), max(scored.metrics.log_loss, 1e-9)
        share = loss / max(scored.constant.log_loss, 1e-9)
        if not self.best_losses:
            behind, is_best, losses = 1.0, True, {key: loss}
        elif key in self.best_losses:
            behind = loss / self.best_losses[key]
            is_best = loss < self.best_losses[key] + doubt  # In doubt, the later round is better.
            lowest = min(loss, self.best_losses[key])
            behind, losses = (1.0, {key: lowest}) if is_best else (behind, self.best_losses)
        else:
            # The sites have changed. Keep the last ratio, unless the loss rose too far for that.
            change = share / (self.share_of_constant or share)
            behind = self.behind * max(change / ABSENCE_FACTOR, 1)
            is_best, losses = behind <= 1 and change < 1, self.best_losses | {key: loss / behind}
        return RoundSelection(
            best_losses=losses, behind=behind, share_of_constant=share, is_best=is_best
        )

    def has_diverged(self, scored: Validation) -> bool:
        return (
            self.behind > HURT_FACTOR and scored.metrics.predictions >= FEWEST_PREDICTIONS_TO_UNDO
        )


def _doubt(metrics: Metrics) -> float:
    """By how much a round may seem worse through luck. A few students can show only real harm."""
    margin = metrics.log_loss_margin
    if margin is None or margin > VAGUE_SHARE * metrics.log_loss:
        return (HURT_FACTOR - 1) * metrics.log_loss
    return LOSS_DIFFERENCE_SPREAD / math.sqrt(metrics.predictions)


def hash_of_sites(sites: Collection[str]) -> str:
    return hashlib.sha256("\n".join(sorted(sites)).encode()).hexdigest()[:16]
