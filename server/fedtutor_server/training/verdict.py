"""Whether a run's model replaces the current one. Both are scored on the same students."""

from collections.abc import Sequence

from fedtutor_common.scoring.metrics import measure
from fedtutor_common.scoring.verdicts import LossDifference, Verdict, VerdictOutcome
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.training.rounds import TrainingState

MOST_OBJECTING = 0.4
"""A model is worse if schools with this share of the answers each find it much worse. The total
loss would miss this, since a school with swapped outcomes gains greatly from a model that fits
them."""
MISSING_SCHOOLS_NAMED = 3


def verdict_on(
    progress: TrainingState,
    total: SumResult | None,
    *,
    current: str | None,
    cut_short: bool,
    missing: Sequence[str] = (),
) -> Verdict:
    """A model is adopted unless it is worse by more than chance explains.

    Where there is reason to expect a worse model, chance does not excuse it: if the run was cut
    short, had rounds undone, or lacks a school that the current model had. Such a run must be
    clearly better, unless it only lacks a school and went on from the current model.

    Args:
        progress: The run's, once it is closed.
        total: Of `Compare`. None if the schools could not be asked.
        current: The name of the run whose model is the current one, if any is.
        cut_short: The run ended before its rounds or its patience were used up.
        missing: The schools that trained the current model, and not this one.
    """
    doubts = ["Training was cut short."] * cut_short
    if progress.undone:
        doubts.append(
            f"{len(progress.undone)} of its rounds hurt validation and had to be undone; the "
            "learning rate may be too high, or a school's updates faulty."
        )
    if missing:
        more = f" and {len(missing) - MISSING_SCHOOLS_NAMED} more" * (
            len(missing) > MISSING_SCHOOLS_NAMED
        )
        doubts.append(f"It was trained without {', '.join(missing[:MISSING_SCHOOLS_NAMED])}{more}.")
    sums = total.arrays if total else None
    gap = LossDifference.of(sums["gap"]) if sums else None
    to_constant = LossDifference.to_constant(sums["tally"]) if sums else None
    new, earlier = (measure(sums[n]) if sums else None for n in ("tally", "earlier_tally"))

    outcome: VerdictOutcome
    beats_constant = to_constant is not None and to_constant.outcome() == "better"
    # An untrained model may predict from the counts alone, and on small data that can be best.
    if not progress.is_trained and (doubts or not beats_constant):
        outcome, found = "worse", "No round improved on the untrained model."
    elif gap and to_constant and to_constant.outcome() != "worse":
        outcome = gap.outcome(strict=bool(doubts))
        compared = gap.in_words(f"run {current}", new, strict=bool(doubts))
        found = f"On {gap.students:,} held-out students, it {compared}."
        objecting = float(sums["objecting"]) / new.predictions if sums and new else 0
        if outcome != "worse" and objecting >= MOST_OBJECTING:
            outcome = "worse"
            found = (
                f"It is much worse than run {current} at schools that have {min(objecting, 1):.0%} "
                "of the held-out answers, and gains only at the others, whose data may be faulty."
            )
    elif to_constant and (current is None or to_constant.outcome() == "worse"):
        outcome, compared = to_constant.outcome(), to_constant.in_words("a constant guess", new)
        found = f"On {to_constant.students:,} held-out students, it {compared}."
    else:
        rival = f"run {current}" if current else "a constant guess"
        outcome, found = "untested", f"Too few scores came in to compare it with {rival}."
    risky = outcome in ("untested", "same") and cut_short and current is not None
    lost_a_school = bool(missing) and not progress.carried_over
    risky |= outcome == "same" and current is not None and (lost_a_school or bool(progress.undone))
    doubts += ["So it would have had to be clearly better."] * (risky and outcome == "same")
    return Verdict(
        outcome=outcome,
        adopted=outcome != "worse" and not risky,
        reason=" ".join([found, *doubts]),
        beats_constant=beats_constant,
        new=new,
        earlier=earlier,
    )
