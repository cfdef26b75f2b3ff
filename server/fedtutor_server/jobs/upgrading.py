"""What an upgrade leaves to do: open runs of an earlier model, and an earlier release's counts."""

import logging
from contextlib import suppress

from fedtutor_common.aggregation.ledger_rows import published_tables
from fedtutor_common.errors import InputError
from fedtutor_common.protocol import earlier_release
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import QUESTIONS
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from fedtutor_server.training.verdict import verdict_on

log = logging.getLogger(__name__)


def begin_ledger(store: RunStore, ledger: Ledger) -> None:
    """Start an empty ledger from the last counts that release 0.2.0 summed with noise."""
    runs = [
        run
        for run in store.runs()
        if (run.settings.model, run.settings.model_version) == ("tutor", 2)
        and run.settings.noised
        and run.basis
    ]
    with_model = [run for run in runs if store.model_path(run.id).is_file() and not run.withdrawn]
    if ledger.records() or not with_model:
        return
    model = ModelFile.load(store.model_path(with_model[-1].id))
    students, _, answers, right, _ = model.statistics["problem"][1:].T
    ledger.enter(
        f"{with_model[-1].id}/{earlier_release.ENTRY}",
        max(run.started_at or run.created_at for run in runs),
        sorted({site for run in runs for site in run.trainers}),
        published_tables()[QUESTIONS].key,
        earlier_release.as_evidence([*model.info.catalogue.problems], students, answers, right),
    )


def is_outdated(run: Run) -> bool:
    with suppress(InputError):  # The model is installed at the sites alone, which will say.
        return run.settings.model_version < MODELS[run.settings.model].version
    return False


def upgrade_run(store: RunStore, run: Run) -> None:
    """Give a run that has not begun the new version. End any other, and queue its successor.

    The successor goes on from the best model so far, which a site upgrades for it.
    """
    settings, checkpoint = load_settings(None, run.settings), store.checkpoint(run.id)
    if checkpoint is None:
        store.update(run.id, settings=settings)
        return
    setup, progress = checkpoint
    progress = progress if progress.closed else rounds.stop_training(run.settings, progress)
    status = f"Ended early, as `{settings.model}` was upgraded."
    ending: dict[str, object] = {}
    if has_model := progress.round > 0 and progress.is_trained:
        rounds.selected_model(setup, progress).save(store.model_path(run.id))
        current = store.current()
        name = current.name if current else None
        untested = verdict_on(progress, None, current=name, cut_short=True)
        status += f" Kept the model of round {progress.best_round}."
        ending = {
            "verdict": run.verdict or untested,
            "trainers": store.trainers(setup),
            "best_round": progress.best_round,
        }
    with store.transaction():
        if not run.stop_requested:
            successor = store.queue(
                settings,
                curriculum=None if has_model else run.curriculum,
                start_from=run.id if has_model else run.start_from,
                note=run.note,
                scheduled=run.scheduled,
            )
            status += f" Run {successor.name} takes over."
        store.end(run.id, "stopped", status, **ending)
    log.info("Run %s stopped. %s", run.name, status)
