"""The grid search and the runs. Each finished run is a file, so a stopped study carries on."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from fedtutor.simulation.training import in_process, train
from fedtutor.studies.code_tracing.plan import (
    MODELS,
    REGIMES,
    STRATUM,
    Choice,
    Plan,
    choices,
    stratified_split,
)
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.messages import SiteReport
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.schema import Schema
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.run import RunSettings

FORMAT = 1
"""Part of a run's file name, so that files of another format are passed over."""


class StudyRun(Schema):
    """One model under one regime, with one seed and one choice from the grid."""

    validation_loss: float
    """At the selected round. It is all that the grid search reads."""
    cohorts: dict[str, SiteReport]
    """On test students."""
    cpu_seconds: float


@dataclass(frozen=True)
class Search:
    """The grid search for one model and regime, and the runs that follow from it."""

    model: str
    regime: str
    tried: list[tuple[Choice, StudyRun]]
    chosen: Choice
    runs: list[StudyRun]
    """With the chosen settings, one for each seed."""


@dataclass(frozen=True)
class Study:
    cohorts: Mapping[str, Attempts]
    plan: Plan
    models: Sequence[str]
    parser: str | None = None

    def __post_init__(self) -> None:
        if len(self.cohorts) < 2:
            raise InputError("The study needs two cohorts: give more DATA, or cut it with --sites.")
        if unknown := [model for model in self.models if model not in MODELS]:
            raise InputError(f"The study has no model {unknown[0]!r}; choose {', '.join(MODELS)}.")
        first = self._settings(self.models[0], "alone", choices(self.plan.training)[0], 0)
        parser = str(first.options["parser"])
        for name, attempts in self.cohorts.items():
            if "code" not in attempts.frame:
                raise InputError(f"{name} has no student code, which this study is about.")
            if attempts.language is None:
                raise InputError(f"{name} does not name its language; give --language.")
            if len(attempts.ids("student")) < STRATUM:
                raise InputError(f"{name} needs {STRATUM} students for an 80:10:10 split.")
            if "srcml-dkt" in self.models:
                read_programs([], attempts.language, parser=parser)  # Fail now if it is missing.

    @cached_property
    def data_digest(self) -> str:
        digest = hashlib.sha256()
        for name, attempts in sorted(self.cohorts.items()):
            rows = pd.util.hash_pandas_object(attempts.frame).to_numpy()
            digest.update(f"{name}\n{attempts.language}\n".encode() + rows.tobytes())
        return digest.hexdigest()

    @cached_property
    def programs(self) -> tuple[int, int]:
        """The distinct programs, and how many of them a strict parser cannot read."""
        cohorts = self.cohorts.values()
        counts = [
            read_programs(each.ids("code"), each.language)
            .without_broken_trees()
            .total_and_unparsed_counts
            for each in cohorts
        ]
        return sum(total for total, _ in counts), sum(unparsed for _, unparsed in counts)

    @property
    def size(self) -> int:
        """The number of runs."""
        tried = 2 * len(choices(self.plan.training)) + len(choices(self.plan.fedala))
        return len(self.models) * (tried + len(REGIMES) * (self.plan.seeds - 1))

    def searches(self, folder: Path, done: Callable[[str], None]) -> Iterator[Search]:
        """Runs whatever `folder` lacks. `done` is told of each run."""

        def search(model: str, regime: str, grid: list[Choice]) -> Search:
            def run(choice: Choice, seed: int) -> StudyRun:
                result = self._stored(folder, regime, self._settings(model, regime, choice, seed))
                done(f"{model}, {REGIMES[regime]}, seed {seed}")
                return result

            tried = [(choice, run(choice, 0)) for choice in grid]
            chosen, first = min(tried, key=lambda entry: entry[1].validation_loss)
            others = [run(chosen, seed) for seed in range(1, self.plan.seeds)]
            return Search(model, regime, tried, chosen, [first, *others])

        for model in self.models:
            yield search(model, "alone", choices(self.plan.training))
            yield (plain := search(model, "fedavg", choices(self.plan.training)))
            yield search(model, "fedala", [plain.chosen | c for c in choices(self.plan.fedala)])

    def _settings(self, model: str, regime: str, choice: Choice, seed: int) -> RunSettings:
        """The paper counts a batch in students, and `batch_size` counts predictions."""
        attempts = sum(len(cohort.frame) for cohort in self.cohorts.values())
        students = sum(len(cohort.ids("student")) for cohort in self.cohorts.values())
        given = dict(choice)
        return load_settings(
            model=model,
            seed=seed,
            rounds=self.plan.rounds,
            patience=0,
            strategy="fedavg",
            personalize="fedala" if regime == "fedala" else "none",
            batch_size=max(1, round(given.pop("batch_students") * (attempts / students - 1))),
            tracing={"parser": self.parser, "steps": 1},
            **given,
        )

    def _stored(self, folder: Path, regime: str, settings: RunSettings) -> StudyRun:
        key = json.dumps([FORMAT, version("fedtutor"), self.data_digest, settings.model_dump()])
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        path = folder / f"{settings.model}-{regime}-{digest}.json"
        if not path.exists():
            write_atomically(path, self._run(regime, settings).model_dump_json().encode())
        return StudyRun.model_validate_json(path.read_bytes())

    def _run(self, regime: str, settings: RunSettings) -> StudyRun:
        started, split = time.process_time(), stratified_split(self.cohorts, settings.seed)
        apart = [{name: attempts} for name, attempts in self.cohorts.items()]
        alone = regime == "alone"
        trainings = [
            train(in_process(federation, split), settings, keep_rare=alone)
            for federation in (apart if alone else [self.cohorts])
        ]
        selected = [
            scored.metrics
            for training in trainings
            for scored in training.validations
            if scored.round == training.result.best_round
        ]
        if not selected:
            raise InputError(
                "No validation student has a second attempt; give the study more data."
            )
        loss = sum(metrics.log_loss * metrics.predictions for metrics in selected)
        return StudyRun(
            validation_loss=loss / sum(metrics.predictions for metrics in selected),
            cohorts={n: report for each in trainings for n, report in each.result.sites.items()},
            cpu_seconds=time.process_time() - started,
        )
