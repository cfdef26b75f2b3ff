"""`fedtutor run`: queue, watch, stop and export runs, through the coordinator's run store."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import FedtutorError, InputError

if TYPE_CHECKING:
    from fedtutor_server.jobs.history import Run
    from fedtutor_server.jobs.store import RunStore

app = typer.Typer(help="Train on a running federation.", no_args_is_help=True)

RunId = Annotated[str | None, typer.Argument(help="A run's id. The default is the latest run.")]
Wait = Annotated[bool, typer.Option("--wait", help="Show the run's progress until it ends.")]


@app.command()
@options.with_settings
def start(
    curriculum: options.Curriculum = None,
    start_from: Annotated[
        str | None, typer.Option("--from", help="Go on from this run's model, skills and settings.")
    ] = None,
    wait: Wait = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
    *,
    flags: options.SettingFlags,
) -> None:
    """Queue a run. The coordinator trains one at a time."""
    from fedtutor_common.protocol.catalogue import Catalogue

    store = _open(folder)
    earlier = _with_model(store, store.run(start_from)).settings if start_from else None
    if earlier and curriculum:
        raise InputError("A run keeps the catalogue of the model that it starts --from.")
    settings = flags.load(earlier)
    if earlier and settings.model != earlier.model:
        raise InputError(f"Run {start_from} trained `{earlier.model}`, not `{settings.model}`.")
    catalogue = Catalogue.from_toml(curriculum) if curriculum else None
    run = store.queue(settings, curriculum=catalogue, start_from=start_from)
    if wait or json:
        _show(store, run, wait=wait, json=json)
    else:
        print(f"Queued run {run.id}. Watch it with `fedtutor run status --wait`.")


@app.command()
def status(
    run: RunId = None,
    wait: Wait = False,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    json: options.Json = False,
) -> None:
    """Show how far a run has come, or its result."""
    store = _open(folder)
    _show(store, _find(store, run), wait=wait, json=json)


@app.command("list")
def list_runs(
    folder: options.ServerFolder = options.SERVER_FOLDER, json: options.Json = False
) -> None:
    """List all runs, oldest first."""
    from rich.table import Table

    from fedtutor.reporting.progress import console

    store = _open(folder)
    if json:
        options.print_json({"runs": [_as_json(store, run) for run in store.runs()]})
        return
    table = Table("Run", "Queued", "Model", "Phase", "Round", "Test AUC", box=None, pad_edge=False)
    for run in store.runs():
        auc = run.result.test.auc if run.result and run.result.test else None
        table.add_row(
            run.id,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.created_at)),
            run.settings.model,
            run.phase,
            f"{run.round}/{run.settings.last_round}",
            "-" if auc is None else f"{auc:.3f}",
        )
    console().print(table if table.rows else "No runs yet. Queue one with `fedtutor run start`.")


@app.command()
def stop(
    run: Annotated[str | None, typer.Argument(help="The default is the run in training.")] = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """End a run after the step at hand, and keep its best model so far."""
    from fedtutor_server.jobs.history import ENDED

    store = _open(folder)
    candidates = [store.run(run)] if run else store.runs()
    target = next((each for each in candidates if each.phase not in ENDED), None)
    if target is None:
        raise InputError(f"Run {run} has already ended." if run else "No run is under way.")
    store.update(target.id, stop_requested=True)
    print(f"Run {target.id} will stop.")


@app.command()
def export(
    run: Annotated[str | None, typer.Argument(help="The default is the latest model.")] = None,
    out: Annotated[Path | None, typer.Option(help="The default is RUN.safetensors.")] = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
) -> None:
    """Write a run's selected model to a safetensors file."""
    from fedtutor_common.runtime.files import write_atomically

    store = _open(folder)
    trained = [each.id for each in store.runs() if store.model_path(each.id).exists()]
    found = _with_model(store, _find(store, run or (trained[-1] if trained else None)))
    source = store.model_path(found.id)
    target = out / source.name if out and out.is_dir() else out or Path(source.name)
    write_atomically(target, source.read_bytes(), mode=0o644)
    print(target)


def _open(folder: Path) -> "RunStore":
    from fedtutor_server.admin.folder import ServerHome
    from fedtutor_server.jobs.store import RunStore

    return RunStore(ServerHome(folder).folder)


def _find(store: "RunStore", run_id: str | None) -> "Run":
    runs = [store.run(run_id)] if run_id else store.runs()
    if not runs:
        raise InputError("There is no run yet; queue one with `fedtutor run start`.")
    return runs[-1]


def _with_model(store: "RunStore", run: "Run") -> "Run":
    if not store.model_path(run.id).exists():
        raise InputError(f"Run {run.id} has no model, as it is {run.phase}.")
    return run


def _as_json(store: "RunStore", run: "Run") -> dict[str, object]:
    from fedtutor.reporting.summary import summarise

    summary = summarise(store, run)
    state = run.model_dump(mode="json", include={"id", "phase", "status", "round", "faults"})
    return state | (summary.as_json() if summary else {"model": run.settings.model})


def _show(store: "RunStore", run: "Run", *, wait: bool, json: bool) -> None:
    from fedtutor.reporting.progress import follow, print_summary
    from fedtutor.reporting.summary import summarise

    if wait:
        run = follow(store, run.id)
    if json:
        options.print_json(_as_json(store, run))
    else:
        print(f"Run {_state(run)}")
        if run.phase == "queued" and (ahead := store.next_run()) and ahead.id != run.id:
            print(f"Ahead of it is {_state(ahead)}")
        if summary := summarise(store, run):
            print_summary(summary, f"Next, export it: fedtutor run export {run.id}")
    if wait and run.phase == "failed":
        raise FedtutorError(run.status)


def _state(run: "Run") -> str:
    return f"{run.id}: {run.phase}, round {run.round}/{run.settings.last_round}. {run.status}"
