"""A federation in one process."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from fedtutor.in_process import InProcess
from fedtutor_client.data.table import Attempts
from fedtutor_client.site import Site
from fedtutor_client.split import Split
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.modelfile import ModelFile
from fedtutor_common.settings import RunSettings
from fedtutor_server import rounds
from fedtutor_server.backend import Backend
from fedtutor_server.history import Result, Round, Validation

Watcher = Callable[[rounds.Step], None]


@dataclass(frozen=True)
class Training:
    """One run, from the first round to the test."""

    result: Result
    model: ModelFile
    rounds: list[Round]
    validations: list[Validation]

    @property
    def seconds_per_round(self) -> float:
        return statistics.median(record.seconds for record in self.rounds)


def in_process(data: Mapping[str, Attempts], split: Split | None = None) -> InProcess:
    """One site for each entry, on the GPU if there is one."""
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def site(name: str) -> Site:
        return Site(name, lambda: data[name], split=split, device=device)

    return InProcess(map(site, data))


def train(
    backend: Backend,
    settings: RunSettings,
    *,
    curriculum: Catalogue | None = None,
    start_from: ModelFile | None = None,
    watch: Watcher | None = None,
) -> Training:
    setup, progress = rounds.prepare(
        "simulation", settings, backend, curriculum=curriculum, start_from=start_from
    )
    while rounds.needs_counts(setup):
        setup = rounds.count(setup, backend)
    records, validations = [], []
    while not progress.closed:
        step = rounds.advance(setup, progress, backend)
        progress = step.progress
        records += [step.round] if step.round else []
        validations += [step.validation] if step.validation else []
        if watch:
            watch(step)
    result = rounds.finish(setup, progress, backend)
    return Training(result, rounds.selected_model(setup, progress), records, validations)
