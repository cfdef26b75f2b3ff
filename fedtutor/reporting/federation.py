"""A coordinator's runs, current model and timetable, as `fedtutor run` prints them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.table import Table

from fedtutor.reporting.summary import summarise
from fedtutor.reporting.terminal import format_time, text_table
from fedtutor_common.errors import Fault
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.timetable import RetrainingSchedule
from fedtutor_server.jobs.uptake import sitting_out, taken_by, uptake, uptake_in_words


def state_of(run: Run) -> str:
    return f"{run.name}: {run.phase}, round {run.round}/{run.settings.last_round}. {run.status}"


def run_lines(store: RunStore, run: Run, members: Sequence[str]) -> Iterator[str]:
    """What there is to say of one run, beside its state and its scores."""
    if (carried := run.carried) and run.start_from:
        source = f"run {store.run(run.start_from).name}"
        began = (
            f"It goes on from {source}"
            if carried.weights
            else f"It began afresh, as the model of {source} no longer fits"
        )
        new = f"{carried.new_skills:,} new skills and {carried.new_problems:,} new problems"
        yield f"{began}, with {new}." if carried.weights else f"{began}."
    for site, fault in sorted(run.sat_out.items()):
        yield f"{site} sits out: it {fault.explanation}."
    if run.verdict and run.phase in ("finished", "stopped"):
        yield f"Verdict: {run.verdict.outcome}. {run.verdict.reason}"
        if run.withdrawn:
            yield "It has been withdrawn."
        elif not run.verdict.adopted:
            yield "It was not adopted, so schools keep the model that they have."
        elif run == store.current():
            yield from (
                f"{site} {uptake_in_words(run, site)}."
                for site in members
                if site not in run.taken_by
            )


def federation_lines(store: RunStore, members: Sequence[str]) -> Iterator[str]:
    """The current model, and the timetable if there is one."""
    if (run := store.current()) and run.verdict:
        yield (
            f"Current model: run {run.name}, trained {format_time(run.started_at)}, verdict "
            f"{run.verdict.outcome}. {taken_by(run, members)} of {len(members)} schools use it."
        )
    else:
        yield "There is no current model."
    if schedule := store.schedule():
        yield from schedule_lines(schedule)


def schedule_lines(schedule: RetrainingSchedule) -> Iterator[str]:
    yield (
        f"`{schedule.settings.model}` is retrained {schedule.timetable}. "
        f"The next turn is at {format_time(schedule.next_turn)}. {schedule.status}"
    ).strip()
    for site, fault in sorted(schedule.sitting_out.items()):
        yield f"{site} {fault.explanation}."


def runs_table(runs: Sequence[Run], current: Run | None) -> Table:
    def cells(run: Run) -> list[str]:
        mark = " (current)" if run == current else " (withdrawn)" if run.withdrawn else ""
        return [
            run.name,
            format_time(run.created_at),
            run.settings.model,
            run.phase,
            f"{run.round}/{run.settings.last_round}",
            run.result.test.in_words("auc") if run.result and run.result.test else "-",
            run.verdict.outcome + mark if run.verdict else "-",
            f"{len(run.taken_by)} of {len(run.delivered)}" if run.delivered else "-",
            faults_cell(run.sat_out),
        ]

    headings = "Run", "Queued", "Model", "Phase", "Round", "Test AUC", "Verdict", "Taken by"
    return text_table([*headings, "Sat out"], map(cells, runs))


def faults_cell(faults: Mapping[str, Fault]) -> str:
    """Such as "alder (no reply), birch (disk full)"."""
    return ", ".join(f"{site} ({f.replace('_', ' ')})" for site, f in sorted(faults.items()))


def run_as_json(store: RunStore, run: Run, current: Run | None) -> dict[str, Any]:
    shown = {"id", "phase", "status", "round", "faults", "sat_out", "verdict", "withdrawn"}
    state = run.model_dump(mode="json", include=shown | {"scheduled", "carried"}) | {
        "name": run.name,
        "current": run == current,
        "taken_by": list(run.taken_by),
        "schools": {site: uptake(run, site) for site in run.receipts},
    }
    summary = summarise(store, run)
    return state | (summary.as_json() if summary else {"model": run.settings.model})


def federation_as_json(store: RunStore) -> dict[str, Any]:
    runs, current, schedule = store.runs(), store.current(), store.schedule()
    return {
        "runs": [run_as_json(store, run, current) for run in runs],
        "current": current.name if current else None,
        "schedule": schedule_as_json(schedule),
        "sitting_out": sitting_out(runs, schedule),
    }


def schedule_as_json(schedule: RetrainingSchedule | None) -> dict[str, Any] | None:
    if schedule is None:
        return None
    turns = schedule.model_dump(mode="json", include={"next_turn", "last_turn", "status"})
    return turns | {"timetable": str(schedule.timetable), "model": schedule.settings.model}
