"""The ways to train that a comparison sets side by side."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd

from fedtutor.reporting.summary import Summary, median_seconds, note_on_data
from fedtutor.simulation.in_process import totals_on_test_data
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.training import TrainingOutput
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.records import shared_ids
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.scoring.predictions import Predictions, concatenated
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import Metrics, constant_guess, measure
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.training.results import RunResult

Scored = dict[str, Predictions]
"""Test predictions, by site."""

NOTHING = Predictions(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.float32))

log = logging.getLogger(__name__)


@dataclass
class Arm:
    """One way to train, over all folds and sites. A `stored` model was trained elsewhere."""

    trainings: list[TrainingOutput] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    stored: ModelFile | None = None
    path: Path | None = None
    epsilon: float | None = None

    def add(self, training: TrainingOutput | None, scored: Scored) -> None:
        self.trainings += [training] if training else []
        self.scored.append(scored)

    def at(self, site: str) -> Predictions:
        return concatenated([NOTHING, *(part[site] for part in self.scored if site in part)])

    def of_rows(self, rows: Mapping[str, Array]) -> Scored:
        """Its predictions of these rows of each site, in rising order."""
        made = {site: self.at(site) for site in rows}
        return {
            site: each.take(np.intersect1d(each.rows, rows[site], return_indices=True)[1])
            for site, each in made.items()
        }

    def summary(self, data: Mapping[str, Attempts], rows: Mapping[str, Array]) -> Summary:
        """Its rounds and programs are those of the first training."""
        total = totals_on_test_data(data, self.of_rows(rows))
        info = (self.stored or self.trainings[0].model).info
        first = self.trainings[0].result if self.trainings else None
        once = first.sites if first and len(self.trainings) == 1 else {}
        result = RunResult(
            rounds=first.rounds if first else info.round,
            best_round=info.round,
            test=measure(total.arrays["tally"]),
            constant=constant_guess(total.arrays["tally"]),
            first_attempts=measure(total.arrays["first_attempts"]),
            sites={
                site: report.model_copy(
                    update={"personalised": once[site].personalised if site in once else None}
                )
                for site, report in total.reports.items()
            },
            programs=first.programs if first else 0,
            unparsed_programs=first.unparsed_programs if first else 0,
        )
        seconds = median_seconds([record for each in self.trainings for record in each.rounds])
        masked = self.stored is not None and info.settings.secure_aggregation
        return Summary(
            info.settings,
            result,
            seconds,
            masked,
            self.path,
            note_on_data(data),
            epsilon=self.epsilon,
        )


def alone(
    site: str,
    attempts: Attempts,
    settings: RunSettings,
    split: Split,
    curriculum: Catalogue | None,
    cut: Cutoff | None = None,
) -> tuple[TrainingOutput | None, Scored]:
    """A site with too little to train on makes no predictions."""
    if cut and cut.later(attempts).all():
        return None, {}
    try:
        return _in_one_place(site, attempts, split, settings, curriculum, cut)
    except InputError as error:
        log.warning("%s cannot train alone. %s", site, error)
        return None, {}


def pooled(
    data: Mapping[str, Attempts],
    settings: RunSettings,
    split: Split,
    catalogue: Catalogue,
    cut: Cutoff | None = None,
) -> tuple[TrainingOutput, Scored]:
    training, scored = _in_one_place(
        "pooled", *pool(data, split, catalogue), settings, catalogue, cut
    )
    made, by_site, start = scored["pooled"], {}, 0
    for site, attempts in data.items():
        part = made.take((start <= made.rows) & (made.rows < start + len(attempts.frame)))
        by_site[site] = replace(part, rows=part.rows - start)
        start += len(attempts.frame)
    return training, by_site


def rows_in_common(data: Mapping[str, Attempts], arms: Sequence[Arm]) -> dict[str, Array]:
    """For each site, the answers that all of the arms predict."""
    return {site: reduce(np.intersect1d, (arm.at(site).rows for arm in arms)) for site in data}


def summary_over_seeds(
    data: Mapping[str, Attempts], seeds: Sequence[Arm], rows: Mapping[str, Array]
) -> Summary:
    """The test figures over all sites are means. All else is of the first seed."""
    first, *others = summaries = [arm.summary(data, rows) for arm in seeds]
    if not others:
        return first
    tests = {each.settings.seed: each.result.test for each in summaries}
    means = {
        "test": _mean(list(tests.values())),
        "first_attempts": _mean([each.result.first_attempts for each in summaries]),
    }
    return replace(first, result=first.result.model_copy(update=means), seeds=tests)


def pool(
    data: Mapping[str, Attempts], split: Split, catalogue: Catalogue
) -> tuple[Attempts, Split]:
    """All rows in one table. At two sites, one id may mean two students or two questions."""
    frames, language = [], _commonest_language(data)
    fixed: dict[str, Role] = {}
    for number, (site, attempts) in enumerate(data.items()):
        frame, students = attempts.frame, attempts.ids("student")
        marked = [f"{number}:{student}" for student in students]
        frame = frame.assign(student=frame["student"].cat.rename_categories(marked))
        if "problem" in frame:
            ids = shared_ids(attempts, site, catalogue)
            frame["problem"] = frame["problem"].map(ids)
        if "code" in frame and attempts.language != language:
            log.warning("The pooled model reads only %s, so it has no code of %s.", language, site)
            frame = frame.drop(columns="code")
        if split.fixed is not None:
            fixed |= dict(zip(marked, map(Role, split.of_students(students)), strict=True))
        frames.append(frame)
    table = Attempts(typed(pd.concat(frames, ignore_index=True)), language=language)
    return table, _Marked(split.fold, split.folds, fixed or None)


def unfederated(settings: RunSettings) -> RunSettings:
    """The same model, size and limits, without what only makes sense between sites."""
    usual = load_settings(model=settings.model)
    between_sites = {"strategy", "server_learning_rate", "server_momentum", "nesterov"}
    changes = usual.model_dump(include=between_sites) | {"personalize": "none", "fraction": 1.0}
    return settings.changed(**changes, min_sites=1)


class _Marked(Split):
    """Pooled students keep the role that they have at their site."""

    def by_hash(self, keys: Iterable[str]) -> Array:
        return super().by_hash(key.partition(":")[2] for key in keys)


def _commonest_language(data: Mapping[str, Attempts]) -> str | None:
    answers: Counter[str] = Counter()
    for attempts in data.values():
        if attempts.language:
            answers[attempts.language] += len(attempts.frame)
    return max(sorted(answers), key=answers.__getitem__, default=None)


def _in_one_place(
    site: str,
    attempts: Attempts,
    split: Split,
    settings: RunSettings,
    catalogue: Catalogue | None,
    cut: Cutoff | None,
) -> tuple[TrainingOutput, Scored]:
    """Nothing is published, so even the counts of one or two students are used."""
    own = unfederated(settings)
    trial = SimulatedTrial.run(
        {site: attempts}, split, own, cut=cut, curriculum=catalogue, keep_rare=True
    )
    return trial.training, trial.predictions()


def _mean(figures: Sequence[Metrics | None]) -> Metrics | None:
    """The figures are of the same answers, so what one lacks, all lack."""
    rows = [each.model_dump(exclude_none=True) for each in figures if each]
    if not (first := figures[0]):
        return None
    return first.model_copy(update={key: mean(row[key] for row in rows) for key in rows[0]})
