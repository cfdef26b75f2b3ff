"""Each site alone, federated and pooled, scored on the same answers of the same students."""

from collections.abc import Mapping
from pathlib import Path

from fedtutor.comparison import arms
from fedtutor.comparison.arms import Arm
from fedtutor.comparison.intervals import Estimate, estimates
from fedtutor.comparison.report import Comparison
from fedtutor.reporting.progress import console
from fedtutor.simulation.evaluation import predict_held_out
from fedtutor.simulation.folds import splits
from fedtutor.simulation.midterm import Cut
from fedtutor.simulation.outputs import save_models
from fedtutor.simulation.protected import all_ids
from fedtutor.simulation.trial import Trial
from fedtutor_client.answers.journal import load_attempts
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.run import RunSettings

__all__ = ["Comparison", "Estimate", "compare_at_school", "compare_sites"]


def compare_sites(
    data: Mapping[str, Attempts],
    settings: RunSettings,
    split: Split,
    *,
    folds: int | None = None,
    cut: Cut | None = None,
    curriculum: Catalogue | None = None,
    out: Path | None = None,
    progress: bool = False,
    epsilon: float | None = None,
) -> Comparison:
    """With `out`, the plot, the figures and the first fold's federated model are saved there."""
    if len(data) < 2:
        raise InputError(
            "A comparison needs two sites or more; give one DATA for each, "
            "or cut one file up with --sites, --site-column or --split."
        )
    roles = splits(split, folds)
    if out:
        out.mkdir(parents=True, exist_ok=True)  # Fail now, not after training.
    alone, federated, pooled = Arm(), Arm(epsilon=epsilon), Arm()
    for number, fold in enumerate(roles, start=1):

        def say(doing: str, number: int = number) -> None:
            if progress:
                console(stderr=True).print(f"Fold {number} of {folds}: " * bool(folds) + doing)

        say(f"training the federation of {len(data)} sites")
        trial = Trial.run(data, fold, settings, cut=cut, curriculum=curriculum, epsilon=epsilon)
        federated.add(trial.training, trial.predictions())
        if out and number == 1:
            federated.path = save_models(out, trial)
        del trial  # The other arms need its memory.
        say("training on the pooled data")
        catalogue = curriculum or all_ids(cut.past(data) if cut else data)
        pooled.add(*arms.pooled(data, settings, fold, catalogue, cut))
        for site, attempts in data.items():
            say(f"training {site} alone")
            alone.add(*arms.alone(site, attempts, settings, fold, curriculum, cut))
    compared = _compared(data, {"alone": alone, "federated": federated, "pooled": pooled}, cut)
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
    compared = _compared({home.name: attempts}, {"alone": alone, "federated": given})
    return compared.save(out) if out else compared


def _compared(
    data: Mapping[str, Attempts], trained: dict[str, Arm], cut: Cut | None = None
) -> Comparison:
    scored = arms.in_common(data, trained)
    if not any(len(made.rows) for made in scored["alone"].values()):
        raise InputError(
            "No site has both students to train on alone and students to test; "
            "give more students or fewer sites."
        )
    return Comparison(
        arms={name: arm.summary(data, scored[name]) for name, arm in trained.items()},
        estimates=estimates(data, scored),
        students_dropped=sum(attempts.students_dropped for attempts in data.values()),
        mid_term=cut.report(data, scored["federated"]) if cut else None,
    )
