"""Models alone, federated and pooled, all scored on the same answers of the same students."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedtutor.comparison import arms
from fedtutor.comparison.arms import Arm
from fedtutor.comparison.intervals import Bootstrap, Estimate, Estimates
from fedtutor.comparison.report import Comparison
from fedtutor.comparison.results import ModelResult
from fedtutor.reporting.terminal import console
from fedtutor.simulation.folds import splits
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.outputs import save_models
from fedtutor.simulation.protected import all_ids
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_client.scoring.predictions import predict_held_out
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.plugins import MODELS
from fedtutor_common.settings.run import RunSettings

__all__ = ["Comparison", "Estimate", "compare_at_school", "compare_sites"]

Trained = dict[str, list[Arm]]
"""One model's arms by name, each once for every seed."""


def compare_sites(
    data: Mapping[str, Attempts],
    models: Sequence[RunSettings],
    split: Split,
    *,
    seeds: int | None = None,
    folds: int | None = None,
    cut: Cutoff | None = None,
    curriculum: Catalogue | None = None,
    out: Path | None = None,
    progress: bool = False,
    epsilon: float | None = None,
) -> Comparison:
    """With `out`, the tables, the plots and the first federated model are saved there."""
    if len(data) < 2:
        raise InputError(
            "A comparison needs two sites or more; give one DATA for each, "
            "or cut one file up with --sites, --site-column or --split."
        )
    roles, catalogue = splits(split, folds), curriculum or all_ids(cut.past(data) if cut else data)
    if out:
        out.mkdir(parents=True, exist_ok=True)  # Fail now, not after training.

    def train(settings: RunSettings) -> dict[str, Arm]:
        alone, federated, pooled = Arm(), Arm(epsilon=epsilon), Arm()
        for number, fold in enumerate(roles, start=1):
            where = settings.model + f", seed {settings.seed}" * bool(seeds)
            where += f", fold {number} of {folds}" * bool(folds)

            def say(doing: str, where: str = where) -> None:
                if progress:
                    console(stderr=True).print(f"{where}: {doing}")

            say(f"training the federation of {len(data)} sites")
            trial = SimulatedTrial.run(
                data, fold, settings, cut=cut, curriculum=curriculum, epsilon=epsilon
            )
            federated.add(trial.training, trial.predictions())
            if out and number == 1 and settings == models[0]:
                federated.path = save_models(out, trial)
            del trial  # The other arms need its memory.
            say("training on the pooled data")
            pooled.add(*arms.pooled(data, settings, fold, catalogue, cut))
            for site, attempts in data.items():
                say(f"training {site} alone")
                alone.add(*arms.alone(site, attempts, settings, fold, curriculum, cut))
        return {"alone": alone, "federated": federated, "pooled": pooled}

    trained: dict[str, Trained] = {}
    for settings in models:
        runs = [train(settings.changed(seed=settings.seed + more)) for more in range(seeds or 1)]
        trained[settings.model] = {name: [run[name] for run in runs] for name in runs[0]}
    compared = _compared(data, trained, cut)
    return compared.save(out) if out else compared


def compare_at_school(home: SiteHome, *, out: Path | None = None) -> Comparison:
    """The model that a school was given, against one that it trains alone. Nothing is sent."""
    path = home.folder / MODEL_FILE
    if not path.is_file():
        raise InputError(f"{home.name} has no model yet; compare once it has finished a run.")
    stored, attempts, split = ModelFile.load(path), load_attempts(home), home.load_split()
    if stored.info.split != split.digest:
        raise InputError(
            "The split has changed since this model was trained, so it has seen students who are "
            "now held out; compare after the next run."
        )
    alone, given = Arm(), Arm(stored=stored, path=path)
    given.add(None, {home.name: predict_held_out(home.name, attempts, stored, split)})
    alone.add(*arms.alone(home.name, attempts, stored.info.settings, split, stored.info.catalogue))
    trained = {stored.info.settings.model: {"alone": [alone], "federated": [given]}}
    compared = _compared({home.name: attempts}, trained)
    return compared.save(out) if out else compared


def _compared(
    data: Mapping[str, Attempts], trained: Mapping[str, Trained], cut: Cutoff | None = None
) -> Comparison:
    """A model that is tested on (student, skill) pairs has no answers in common with the others."""
    results: dict[str, ModelResult] = {}
    differences: dict[str, Estimates] = {}
    first, on_pairs = (
        next(iter(trained)),
        {n: MODELS[n].predicts_mastery and not cut for n in trained},
    )
    for kind in set(on_pairs.values()):
        alike = {name: own for name, own in trained.items() if on_pairs[name] == kind}
        every = [arm for own in alike.values() for seeds in own.values() for arm in seeds]
        rows = arms.rows_in_common(data, every)
        if not any(map(len, rows.values())):
            raise InputError(
                "No site has both students to train on alone and students to test; "
                "give more students or fewer sites."
            )
        bootstrap, aucs = Bootstrap(data, every[0].of_rows(rows)), {}
        for name, own in alike.items():
            found = {n: bootstrap.aucs([arm.of_rows(rows) for arm in own[n]]) for n in own}
            aucs[name] = found | {"gain": found["federated"] - found["alone"]}
            results[name] = ModelResult(
                arms={n: arms.summary_over_seeds(data, seeds, rows) for n, seeds in own.items()},
                estimates=bootstrap.estimates(aucs[name]),
                curves={n: [t.validations for arm in own[n] for t in arm.trainings] for n in own},
                mid_term=cut.report(data, own["federated"][0].of_rows(rows)) if cut else None,
                on_pairs=kind,
            )
            if name != first and first in alike:
                ahead = {arm: found[arm] - aucs[first][arm] for arm in found}
                differences[name] = bootstrap.estimates(ahead)
    return Comparison(
        models={name: results[name] for name in trained},
        differences=differences,
        students_dropped=sum(attempts.students_dropped for attempts in data.values()),
    )
