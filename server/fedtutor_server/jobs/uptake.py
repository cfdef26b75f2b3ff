"""Which schools use a model and which sit out, in the same words for the terminal and the page."""

from collections.abc import Iterable, Sequence

from fedtutor_common.errors import Fault
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.timetable import RetrainingSchedule

NOT_RECEIVED = "not_received"
UPTAKES = (*(decision.value for decision in Decision), NOT_RECEIVED)

_WORDS: dict[str, str] = {
    Decision.IN_USE: "uses it",
    Decision.HELD_BACK: "held it back; `fedtutor site models` at the school says why",
    Decision.AWAITING_PROMOTION: "promotes models by hand, and has not promoted it yet",
    Decision.ROLLED_BACK: "has gone back to another model",
    Decision.WITHHELD: "has it, and under its privacy budget does not say whether it uses it",
    NOT_RECEIVED: "gets it when it is next connected",
}


def uptake(run: Run, site: str) -> str:
    """One of `UPTAKES`."""
    receipt = run.receipts.get(site)
    return receipt.value if isinstance(receipt, Decision) else NOT_RECEIVED


def uptake_in_words(run: Run, site: str) -> str:
    """What `site` did with the run's model, as words that follow the school's name."""
    if isinstance(receipt := run.receipts.get(site), Fault):
        return f"refused it: it {receipt.explanation}"
    return _WORDS[uptake(run, site)]


def taken_by(run: Run, members: Sequence[str]) -> int:
    return sum(run.receipts.get(site) == Decision.IN_USE for site in members)


def sitting_out(runs: Iterable[Run], schedule: RetrainingSchedule | None) -> dict[str, Fault]:
    """The schools that sat out the latest run, or a later scheduled time that was skipped, and
    why."""
    last = max(runs, key=lambda run: run.started_at or 0, default=None)
    started_at = (last and last.started_at) or 0
    if schedule and (schedule.last_turn or 0) > started_at:
        return schedule.sitting_out
    return last.sat_out if last else {}
