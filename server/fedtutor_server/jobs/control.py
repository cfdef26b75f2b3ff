"""What a person can ask of a coordinator. Each request is a change to the run store, which a
running coordinator follows. A run is given by its name or its id, and bad input is `InputError`."""

import time
from collections.abc import Callable
from functools import partial

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.timetable import RetrainingSchedule, Timetable

Settings = Callable[[RunSettings | None], RunSettings]
"""Gives a run's settings: the user's choices over an earlier run's, or over the defaults for
None."""

_DEFAULTS: Settings = partial(load_settings, None)


def start(
    store: RunStore,
    settings: Settings = _DEFAULTS,
    *,
    curriculum: Catalogue | None = None,
    start_from: str | None = None,
) -> Run:
    """Queue a run.

    Args:
        store: The coordinator's run store.
        settings: What the person chose.
        curriculum: The run's catalogue. By default it is the curriculum of the run that this one
            starts from or, if there is none, whatever skills and problems the schools have.
        start_from: The run whose model and settings to go on from.

    Example:
        >>> start(store, partial(load_settings, None, rounds=10), start_from="3")  # doctest: +SKIP
    """
    if start_from is None:
        return store.queue(settings(None), curriculum=curriculum)
    earlier = run_with_model(store, start_from)
    chosen = settings(earlier.settings)
    if chosen.model != earlier.settings.model:
        raise InputError(
            f"Run {earlier.name} trained `{earlier.settings.model}`, not `{chosen.model}`."
        )
    return store.queue(chosen, curriculum=curriculum, start_from=earlier.id, note=earlier.note)


def stop(store: RunStore, run: str | None = None) -> Run:
    """Have a run end after its current step. The default is the run in training."""
    with store.transaction():
        candidates = [store.find(run)] if run else store.open_runs()
        target = next((each for each in candidates if each.phase not in ENDED), None)
        if target is None:
            raise InputError(f"Run {run} has already ended." if run else "No run is under way.")
        return store.update(target.id, stop_requested=True)


def schedule(
    store: RunStore,
    every: str,
    at: str | None = None,
    settings: Settings = _DEFAULTS,
    *,
    curriculum: Catalogue | None = None,
) -> RetrainingSchedule:
    """Retrain on a timetable, in place of any that there was.

    Args:
        store: The coordinator's run store.
        every: As for `Timetable.parse`, like `at`.
        settings: What the person chose. The rest are those of the current model, if it is of the
            same kind.
        curriculum: By default, that of the current model.

    Example:
        >>> schedule(store, "sunday", "02:00").next_turn  # doctest: +SKIP
    """
    timetable, current = Timetable.parse(every, at, time.time()), store.current()
    chosen = settings(current.settings if current else None)
    if current and chosen.model != current.settings.model:
        chosen = settings(None)
    made = RetrainingSchedule(
        timetable=timetable,
        settings=chosen,
        curriculum=curriculum or (store.curriculum_of(current) if current else None),
        next_turn=timetable.first,
    )
    store.set_schedule(made)
    return made


def cancel_schedule(store: RunStore) -> None:
    """A run that the timetable has queued already goes on."""
    store.set_schedule(None)


def withdraw(store: RunStore, run: str | None = None) -> tuple[Run, Run | None]:
    """Take a model back from every school. The default is the current one.

    Returns:
        The withdrawn run, and the one whose model is now the current one, if any.

    Example:
        >>> withdrawn, current = withdraw(store)  # doctest: +SKIP
    """
    with store.transaction():
        target = store.find(run) if run else store.current()
        if target is None:
            raise InputError("There is no current model to withdraw.")
        if target.phase not in ENDED:
            raise InputError(f"Run {target.name} has not ended; use `fedtutor run stop`.")
        if target.verdict is None:
            raise InputError(f"Run {target.name} sent no model to any school.")
        return store.update(target.id, withdrawn=True), store.current()


def retrain(store: RunStore, due: RetrainingSchedule) -> Run:
    """Queue a scheduled run. It continues the current model, if that has the same name and
    options."""
    current, carried_on = store.current(), load_settings(None, due.settings)
    same_version = carried_on.model_version == due.settings.model_version
    fresh = due.settings if same_version else carried_on
    if current is None or not _fits(current.settings, carried_on):
        return store.queue(fresh, curriculum=due.curriculum, scheduled=True)
    # A run inherits its curriculum, so a year of runs need not store it fifty times.
    curriculum = None if due.curriculum == store.curriculum_of(current) else due.curriculum
    return store.queue(
        carried_on, curriculum=curriculum, start_from=current.id, note=current.note, scheduled=True
    )


def run_with_model(store: RunStore, run: str | None = None) -> Run:
    """The run, if it has a model file. The default is the one whose model is the current one."""
    found = store.find(run) if run else store.current()
    if found is None:
        raise InputError("There is no current model; name a run from `fedtutor run list`.")
    if not store.model_path(found.id).exists():
        why = "was deleted to save space" if found.pruned else f"is {found.phase}"
        raise InputError(f"Run {found.name} has no model, as it {why}.")
    return found


def _fits(earlier: RunSettings, later: RunSettings) -> bool:
    upgraded = earlier.model_version < later.model_version
    return earlier.model == later.model and (upgraded or earlier.options == later.options)
