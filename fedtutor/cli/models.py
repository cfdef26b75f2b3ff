"""`fedtutor site models`, `promote`, `rollback` and `accept`: the school's own say."""

from typing import Annotated

import typer

from fedtutor.cli import options


def models(folder: options.SiteFolder = options.SITE_FOLDER, json: options.Json = False) -> None:
    """Show the models that this school has, which one is in use, and why."""
    from fedtutor.reporting.terminal import format_time
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.training.run_notes import read_notes
    from fedtutor_client.training.school_models import SchoolModels
    from fedtutor_common.protocol.run_names import run_name

    home = SiteHome(folder)
    kept, notes = SchoolModels(folder).kept(), list(read_notes(folder).values())
    if json:
        shown = {"run", "model", "trained_at", "state", "reason", "withdrawn"}
        options.print_json(
            {
                "in_use": next((each.name for each in kept if each.state == "in use"), None),
                "promote": home.config.promote,
                "models": [{"name": each.name} | each.model_dump(include=shown) for each in kept],
                "sat_out": [
                    {"name": run_name(note.run), "fault": note.sat_out, "detail": note.detail}
                    for note in notes
                    if note.sat_out
                ],
            }
        )
        return
    for each in kept:
        print(
            f"Run {each.name}: {each.state}. {each.model}, trained {format_time(each.trained_at)}."
        )
        print(f"    {each.reason}")
    if not kept:
        print("This school has no model yet. It gets one when it is approved, or when a run ends.")
    if notes and (last := notes[-1]).detail:
        what = "sat out" if last.sat_out else "had doubtful data in"
        print(f"This school {what} run {run_name(last.run)}. {last.detail}")
    if home.config.promote == "by hand":
        print("Models are promoted only by hand, with `fedtutor site promote`.")


def promote(
    run: Annotated[
        str | None, typer.Argument(help="A run's number. The default is the newest model.")
    ] = None,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Put a model in front of teachers, even one that was held back."""
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.training.school_models import SchoolModels

    print(f"The model of run {SchoolModels(SiteHome(folder).folder).promote(run).name} is in use.")


def rollback(folder: options.SiteFolder = options.SITE_FOLDER) -> None:
    """Go back to the model that was in use before this one."""
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.training.school_models import SchoolModels

    print(f"The model of run {SchoolModels(SiteHome(folder).folder).roll_back().name} is in use.")


def accept(folder: options.SiteFolder = options.SITE_FOLDER) -> None:
    """Say that the export is right as it is now, although it was set aside."""
    from fedtutor_client.answers.training_data import load_attempts
    from fedtutor_client.folder import SiteHome
    from fedtutor_common.errors import InputError

    home = SiteHome(folder)
    home.accept_export()
    attempts = load_attempts(home)
    if home.doubt:
        raise InputError(f"The export cannot be used. {home.doubt.detail}")
    print(
        f"Accepted {len(attempts.frame):,} answers of {len(attempts.ids('student')):,} students. "
        "The teacher's pages use them. So does the next run, unless they look swapped."
    )
