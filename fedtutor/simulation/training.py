"""A federation in one process."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch

from fedtutor.simulation.batched import Batched
from fedtutor.simulation.in_process import InProcess, sites_of
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.torch_state import using_threads
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.aggregation.backend import Backend
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from fedtutor_server.training.results import Round, RunResult, Validation

MANY_SITES = 50
"""With this many sites or more, they are batched. With fewer, results equal a federation's
exactly."""

Watcher = Callable[[rounds.RoundStep], None]


@dataclass(frozen=True)
class TrainingOutput:
    """One run, from the first round to the test."""

    result: RunResult
    model: ModelFile
    rounds: list[Round]
    validations: list[Validation]


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def in_process(data: Mapping[str, Attempts], split: Split | None = None) -> InProcess:
    """One site for each entry, on the GPU if there is one."""
    given = data, split or Split(), best_device()
    return Batched(*given) if len(data) >= MANY_SITES else InProcess(sites_of(*given))


def steps(
    setup: Setup, progress: rounds.TrainingState, backend: Backend, *, undo: bool = False
) -> Iterator[rounds.RoundStep]:
    """Yield each round until training ends. Unless `undo`, a round that diverges is kept."""
    while not progress.closed:
        with using_threads(setup.settings.threads):
            step = rounds.advance(setup, progress, backend, undo=undo)
        yield step
        progress = step.progress


def train(
    backend: Backend,
    settings: RunSettings,
    *,
    curriculum: Catalogue | None = None,
    start_from: ModelFile | None = None,
    watch: Watcher | None = None,
    keep_rare: bool = False,
    ledger: Ledger | None = None,
) -> TrainingOutput:
    """Run a whole training, from the catalogue to the final test.

    Args:
        backend: Reaches the sites.
        settings: The run's settings.
        curriculum: The catalogue. By default, the ids that the sites name.
        start_from: A model whose weights to continue from.
        watch: Called after each round.
        keep_rare: Whether to keep the rows of very few students, for a model that is not shared.
        ledger: The ledger to add the counts to. By default, a new one.
    """
    setup, progress = rounds.prepare(
        "simulation", settings, backend, curriculum=curriculum, start_from=start_from
    )
    ledger = ledger or Ledger()
    while rounds.needs_counts(setup):
        setup = rounds.count(setup, backend, ledger, keep_rare=keep_rare)
    records, validations = [], []
    for step in steps(setup, progress, backend, undo=True):
        progress = step.progress
        records += [step.round] if step.round else []
        validations += [step.validation] if step.validation else []
        if watch:
            watch(step)
    result = rounds.finish(setup, progress, backend)
    return TrainingOutput(result, rounds.selected_model(setup, progress), records, validations)
