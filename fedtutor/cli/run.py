"""`fedtutor run`: queue, schedule, watch, stop, export, describe and withdraw runs, and sync."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import FedtutorError, InputError

if TYPE_CHECKING:
    from fedtutor_common.protocol.catalogue import Catalogue
    from fedtutor_server.jobs.control import Settings
    from fedtutor_server.jobs.history import Run
    from fedtutor_server.jobs.store import RunStore
    from fedtutor_server.monitoring.acts import Acts

app = typer.Typer(help="Train on a running federation.", no_args_is_help=True)

Wait = Annotated[bool, typer.Option("--wait", help="Show the run's progress until it ends.")]
Groups = Annotated[
    list[str] | None,
    typer.Option(
        "--group", help="A value of the schools' group column, for figures of fairness. Repeat it."
    ),
]
CurrentRun = Annotated[
    str | None, typer.Argument(help="A run's number. The default is the current model's.")
]


@app.command()
@options.with_settings
def start(
    curriculum: options.Curriculum = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from", help="Go on from this run's model and settings, with any new questions."
        ),
    ] = None,
    groups: Groups = None,
    wait: Wait = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
    *,
    flags: options.SettingFlags,
) -> None:
    """Queue a run. The coordinator trains one at a time."""
    run = _acts(folder).start(_settings(flags, groups), _read(curriculum), start_from)
    if wait or json:
        _show(_open(folder), run, wait=wait, json=json)
    else:
        print(f"Queued run {run.name}. Watch it with `fedtutor run status --wait`.")


@app.command()
@options.with_settings
def schedule(
    every: Annotated[
        str | None,
        typer.Option(help="A weekday, or a period such as week, day, '2 weeks' or 12h."),
    ] = None,
    at: Annotated[str | None, typer.Option(help="The time of day, such as 02:00.")] = None,
    off: Annotated[bool, typer.Option("--off", help="Stop retraining.")] = False,
    curriculum: options.Curriculum = None,
    groups: Groups = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
    *,
    flags: options.SettingFlags,
) -> None:
    """Retrain on a timetable, whenever a school has new answers. With no option, show it."""
    from fedtutor.reporting.federation import schedule_as_json, schedule_lines

    store = _open(folder)
    if off and every:
        raise InputError("Give either --every or --off.")
    if every:
        _acts(folder).schedule(every, at, _settings(flags, groups), _read(curriculum))
    elif at or curriculum or groups or flags != options.SettingFlags():
        raise InputError("Say how often, such as --every sunday.")
    elif off:
        _acts(folder).cancel_schedule()
    if json:
        options.print_json({"schedule": schedule_as_json(store.schedule())})
    elif found := store.schedule():
        print(*schedule_lines(found), sep="\n")
    else:
        print("Nothing is scheduled. To retrain each week: fedtutor run schedule --every sunday")


@app.command()
def sync(
    listed: Annotated[bool, typer.Option("--list", help="Show past syncs and the gain.")] = False,
    withdraw: Annotated[
        int | None, typer.Option(min=1, max=2**62, help="Take this sync out of the ledger.")
    ] = None,
    every: Annotated[str | None, typer.Option(help="Sync this often, such as day or 2h.")] = None,
    at: Annotated[str | None, typer.Option(help="Sync at this time. The default is 01:00.")] = None,
    off: Annotated[bool, typer.Option("--off", help="Sync only when asked.")] = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
) -> None:
    """Sum the schools' new answers now, and wait. The coordinator also does so each night."""
    from fedtutor.reporting import syncs
    from fedtutor.reporting.terminal import print_table
    from fedtutor_server.jobs.sync_queue import SyncSchedule
    from fedtutor_server.jobs.sync_state import SyncState

    if sum(map(bool, (listed, withdraw, every or at, off))) > 1:
        raise InputError("Give only one of --list, --withdraw, --off, and --every or --at.")
    store, job, done = _open(folder), None, None
    if withdraw:
        done = _acts(folder).withdraw_sync(withdraw)
    elif every or at or off:
        done = _acts(folder).schedule_syncs(SyncSchedule() if off else SyncSchedule.of(every, at))
    elif not listed:
        job = syncs.wait_for_sync(store, _acts(folder).sync().number)
    if job and job.failed:
        raise FedtutorError(job.status)
    state = SyncState.of(store)
    if json:
        options.print_json(state.as_json())
        return
    if listed and state.jobs:
        print_table(syncs.syncs_table(store.sync_queue.latest()))
    if listed and state.gain.weeks:
        print_table(syncs.gain_table(state.gain))
    print(*[done] if done else syncs.sync_lines(state), sep="\n")


@app.command()
def status(
    run: Annotated[
        str | None, typer.Argument(help="A run's number. The default is the latest run.")
    ] = None,
    wait: Wait = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
) -> None:
    """Show how far a run has come, or its result, and the current model."""
    store = _open(folder)
    found = store.find(run) if run else store.last()
    if found is None:
        raise InputError("There is no run yet; queue one with `fedtutor run start`.")
    _show(store, found, wait=wait, json=json)


@app.command("list")
def list_runs(
    folder: options.ServerFolder = options.SERVER_FOLDER, json: options.Json = False
) -> None:
    """List all runs, oldest first."""
    from fedtutor.reporting.federation import federation_as_json, federation_lines, runs_table
    from fedtutor.reporting.terminal import print_table

    store = _open(folder)
    if json:
        options.print_json(federation_as_json(store))
        return
    if runs := store.runs():
        print_table(runs_table(runs, store.current()))
    else:
        print("No runs yet. Queue one with `fedtutor run start`.")
    print(*federation_lines(store, _members(store)), sep="\n")


@app.command()
def stop(
    run: Annotated[str | None, typer.Argument(help="The default is the run in training.")] = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """End a run after the step at hand. Its best model so far is judged like any other."""
    print(_acts(folder).stop(run))


@app.command()
def withdraw(
    run: CurrentRun = None,
    evidence: Annotated[
        bool,
        typer.Option(
            "--evidence",
            help="Also take out, for good, the answers that the run added to the ledger.",
        ),
    ] = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Take a model back. Schools that use it return to the one that they had before."""
    withdrawn = _acts(folder).withdraw(run, evidence=evidence)
    print(withdrawn, "Each school is told as soon as it is connected.", sep="\n")


@app.command()
def export(
    run: CurrentRun = None,
    out: Annotated[Path | None, typer.Option(help="The default is run-RUN.safetensors.")] = None,
    force: options.Force = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Write a run's selected model to a safetensors file."""
    from fedtutor_common.runtime.files import write_result
    from fedtutor_server.jobs import control

    store = _open(folder)
    found = control.run_with_model(store, run)
    content = store.model_path(found.id).read_bytes()
    print(write_result(out, f"run-{found.name}.safetensors", content, force=force))


@app.command()
def card(
    run: CurrentRun = None,
    out: Annotated[Path | None, typer.Option(help="The default is run-RUN-card.html.")] = None,
    force: options.Force = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Write a run's model card: a page to print, for readers who are not technical."""
    from fedtutor_common.runtime.files import write_result
    from fedtutor_server.monitoring.card import model_card

    store = _open(folder)
    current = store.current()
    found = store.find(run) if run else current
    if found is None:
        raise InputError("There is no current model; name a run from `fedtutor run list`.")
    page = model_card(found, current).html().encode()
    print(write_result(out, f"run-{found.name}-card.html", page, force=force))


def _open(folder: Path) -> "RunStore":
    from fedtutor_server.admin.folder import ServerHome
    from fedtutor_server.jobs.store import RunStore

    return RunStore(ServerHome(folder).folder)


def _acts(folder: Path) -> "Acts":
    from fedtutor_server.monitoring.acts import Acts

    return Acts.by_command(folder)


def _settings(flags: options.SettingFlags, groups: list[str] | None) -> "Settings":
    return lambda earlier: flags.load(earlier).changed(groups=groups or None)


def _members(store: "RunStore") -> list[str]:
    from fedtutor_server.admin.membership import MemberStore

    with closing(MemberStore(store.folder)) as membership:
        return membership.approved()


def _read(curriculum: Path | None) -> "Catalogue | None":
    from fedtutor_common.protocol.catalogue import Catalogue

    return Catalogue.from_toml(curriculum) if curriculum else None


def _show(store: "RunStore", run: "Run", *, wait: bool, json: bool) -> None:
    from fedtutor.reporting.federation import federation_lines, run_as_json, run_lines, state_of
    from fedtutor.reporting.progress import follow, print_summary
    from fedtutor.reporting.summary import summarise

    if wait:
        run = follow(store, run.id)
    if json:
        options.print_json(run_as_json(store, run, store.current()))
    else:
        print(f"Run {state_of(run)}")
        if run.phase == "queued" and (ahead := store.next_run()) and ahead.id != run.id:
            print(f"Ahead of it is run {state_of(ahead)}")
        if summary := summarise(store, run):
            print_summary(summary)
        members = _members(store)
        print("", *run_lines(store, run, members), *federation_lines(store, members), sep="\n")
    if wait and run.phase == "failed":
        raise FedtutorError(run.status)
