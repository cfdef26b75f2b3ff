"""What the round loop reports: each round, each validation, and the result on test data."""

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.messages import SiteReport
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.fairness import GroupFigures
from fedtutor_common.scoring.metrics import Metrics


class SiteRound(Schema):
    """One site's part in one round. It has a report or a fault."""

    report: SiteReport | None = None
    fault: Fault | None = None
    bytes_down: int = 0
    bytes_up: int = 0


class Round(Schema):
    number: int
    ended_at: float
    seconds: float
    masking_seconds: float
    """What is left of `seconds` after this and the slowest site's work is transport."""
    sites: dict[str, SiteRound]
    examples: int = 0
    """What the sites trained on, in all. Most models take one answer as one example."""


class Validation(Schema):
    """The quality of the model that round `round` ended with. Round 0 is the starting model.

    It is usually summed together with the next round's update, so it is known one round later.
    """

    round: int
    metrics: Metrics
    constant: Metrics
    undone: bool = False
    """The round hurt the model so much that training went back to the best round."""


class WarmStart(Schema):
    """What a run took over from the model that it starts from."""

    weights: bool
    """False if this version of the model could not read them, so that training began afresh."""
    new_skills: int
    new_problems: int


class RunResult(Schema):
    """The selected model on test data. A figure is None where no site released a score."""

    rounds: int
    best_round: int
    test: Metrics | None
    constant: Metrics | None
    first_attempts: Metrics | None
    sites: dict[str, SiteReport]
    programs: int
    unparsed_programs: int
    groups: tuple[GroupFigures, ...] = ()
