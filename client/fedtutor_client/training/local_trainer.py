"""One site's work on one run. A federation and a simulation both run exactly this."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode
from fedtutor_client.data.split import Role, Split, stable_hash
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.scoring.judging import Judge
from fedtutor_client.scoring.predictions import Predictions, predict
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_client.statistics.contract import count_stage
from fedtutor_client.training import personalisation
from fedtutor_client.training.finetuning import personalise
from fedtutor_client.training.loop import fit
from fedtutor_client.training.own_ids import (
    OWN_PREFIX,
    differs_only_in_id_rows,
    shared_part,
    with_own_ids,
    with_own_rows,
)
from fedtutor_client.training.store import SiteStore
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, Arrays, flatten, size_of, unflatten, zeros
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    Compare,
    Finish,
    ScoreBreakdown,
    Setup,
    SiteReport,
    Train,
    Validate,
)
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import TALLY_SIZE
from fedtutor_common.settings.plugins import MODELS, strategy_for

ADAPTING, TRAINING, FINALISING = range(3)
MUCH_UNSEEN = 0.1

log = logging.getLogger(__name__)


def site_rng(seed: int, site: str, round_number: int, purpose: int) -> np.random.Generator:
    """A generator for one site, round and purpose, so that a repeated round draws the same
    numbers."""
    return np.random.default_rng([seed, stable_hash(site), round_number, purpose])


@dataclass(frozen=True)
class Contribution:
    arrays: Arrays
    """The site's part of a sum, in the task's layout."""
    report: SiteReport
    scored: dict[str, Predictions] = field(default_factory=dict)
    """The predictions behind each tally in `arrays`. They stay at the site."""


class LocalTrainer:
    """Trains and scores one run's model at one site.

    Args:
        site: The site's name.
        attempts: Its answers.
        setup: The run's catalogue, settings and summed statistics.
        split: The students' roles.
        store: Keeps the site's own tensors between rounds, and its final model.
        device: The torch device.
    """

    def __init__(
        self,
        site: str,
        attempts: Attempts,
        setup: Setup,
        split: Split,
        store: SiteStore,
        device: str,
    ) -> None:
        self.site, self.setup, self._store = site, setup, store
        catalogue = self._own_catalogue(attempts)
        records = encode(attempts, catalogue, site)
        if not setup.common_ids_only and (unseen := records.questions.unseen_share) > MUCH_UNSEEN:
            log.warning(
                "%.0f%% of the answers of %s have neither a skill nor a problem that is in the "
                "run's curriculum, or in the model that it starts from.",
                100 * unseen,
                site,
            )
        counted = tuple(site in sites for sites in setup.counted_sets)
        self.cohort = Cohort(records, split, counted, store.cache)
        self.model = build(setup.settings, catalogue, records.students).to(device)
        self.model.statistics = setup.statistics
        if catalogue is setup.catalogue:
            self._require_blueprint(self.model)
        self._use_own_counts()
        shapes, untrained = setup.blueprint.weights, self.model.arrays()
        self._own_rows = {n: untrained[n] for n in shapes if untrained[n].shape != shapes[n]}
        self.frame, self.scorer = attempts.frame, Scorer(attempts.frame)
        self._judge = Judge(site, attempts, split, store.cache)
        self._untrained = {n: a for n, a in untrained.items() if n in self.model.local}
        students = "\n".join(records.students) if self.model.local else ""
        own_ids = repr([*catalogue.skills, *catalogue.problems]) if self._own_rows else ""
        store.open_run(setup.run, str(stable_hash(students + own_ids)))

    @cached_property
    def examples(self) -> Examples:
        if len(self.setup.counts) < len(self.setup.blueprint.counts):
            raise SiteError(Fault.BAD_MESSAGE, "Asked to train before the statistics were summed.")
        return self.model.examples(self.cohort)

    def count(self) -> Contribution:
        needed, stage = self.model.needed_statistics(), len(self.setup.counts)
        tables = count_stage(needed, stage, self.cohort, self.model.statistics)
        return Contribution(shared_part(tables, self.setup.blueprint.counts[stage]), SiteReport())

    def validate(self, task: Validate) -> Contribution:
        self._start_from(task.weights, task.round)
        return self._validation()

    def train(self, task: Train) -> Contribution:
        model, settings, layout = self.model, self.setup.settings, self.setup.blueprint.weights
        blend = self._start_from(task.weights, task.round - 1)
        unscored = Contribution({"tally": np.zeros(TALLY_SIZE)}, SiteReport())
        scored = self._validation() if task.validates else unscored

        model.pretraining = task.round <= settings.pretrain_rounds
        rng = self._rng(task.round, TRAINING)
        shares = settings.rate_shares(task.round)
        epochs, strategy = settings.local_epochs, strategy_for(settings)
        fit(model, self.examples, rng, epochs=epochs, strategy=strategy, shares=shares)

        trained = model.arrays()
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise SiteError(Fault.NOT_FINITE)
        if not model.pretraining:
            kept = {name: trained[name] for name in personalisation.local_tensor_names(model)}
            kept |= {OWN_PREFIX + name: trained[name] for name in self._own_rows}
            self._store.save_state(task.round, kept | blend, best_round=task.best_round)
        size = self.examples.size(Role.TRAIN)
        update = size * (
            flatten(shared_part(trained, layout), layout).astype(np.float64) - task.weights
        )
        arrays = {"examples": np.array(size), "update": update}
        return replace(scored, arrays=arrays | scored.arrays)

    def compare(self, task: Compare) -> Contribution:
        """Both models are scored as the federation shares them, without personalisation."""
        if len(task.weights) != size_of(self.setup.blueprint.weights):
            raise SiteError(Fault.TENSOR_NOT_SHARED)
        new = self.setup.shared_model(task.weights, task.round)
        current = task.current.unpacked() if task.current else None
        scored = self._judge.scored(new, current)
        sums = zeros(task.layout(self.setup)) | self.scorer.sums(scored)
        return Contribution(sums, SiteReport(), scored)

    def keep(self, weights: Array, round_number: int) -> bool:
        """Store the selected model as the site will use it. True if that is a personalised one."""
        self._start_from(weights, round_number)
        rng = self._rng(round_number, FINALISING)
        personalised = personalise(self.model, self.examples, self.cohort, rng)
        own = {
            "site": self.site,
            "catalogue": self.model.catalogue,
            "split": self.cohort.split.digest,
            "students": tuple(self.cohort.records.students) if self.model.local else (),
        }
        info = self.setup.shared_model(weights, round_number).info.model_copy(update=own)
        statistics = self.model.kept_statistics(self.cohort)
        self._store.save_model(ModelFile(info, self.model.arrays(), statistics))
        return personalised

    def finish(self, task: Finish) -> Contribution:
        personalised = self.keep(task.weights, task.round)
        scored = self.predict(Role.TEST)
        first = self.scorer.is_first[scored.rows]
        tallied = {"tally": scored, "first_attempts": scored.take(first)}
        arrays = self.scorer.sums(tallied) | {"programs": np.array(self.examples.programs)}
        report = SiteReport(
            quality=self.scorer.breakdown(scored, np.arange(len(first))),
            assignments=self.scorer.by_assignment(scored),
            personalised=personalised,
        )
        return Contribution(arrays, report, tallied)

    def predict(self, role: Role) -> Predictions:
        """With the model as the last task left it."""
        return predict(self.model, self.examples, role)

    def load_shared(self, weights: Array, own_rows: Arrays | None = None) -> None:
        """Load the shared weights. The rows of the site's own ids become `own_rows`, or are
        kept."""
        if own_rows is None:
            own_rows = {n: a for n, a in self.model.arrays().items() if n in self._own_rows}
        shared = unflatten(weights, self.setup.blueprint.weights)
        self.model.load_arrays(with_own_rows(shared, own_rows))

    def _own_catalogue(self, attempts: Attempts) -> Catalogue:
        """The shared one, with the site's own ids after it if the model needs rows for them."""
        settings, shared = self.setup.settings, self.setup.catalogue
        if not self.setup.common_ids_only or MODELS[settings.model].counts_own_ids:
            return shared
        own = with_own_ids(shared, attempts, self.site)
        self._require_blueprint(model := build(settings, shared))
        return (
            own
            if own != shared and differs_only_in_id_rows(model, build(settings, own))
            else shared
        )

    def _require_blueprint(self, model: Model) -> None:
        own, given = model.blueprint(), self.setup.blueprint
        if own.counts != given.counts or list(own.weights.items()) != list(given.weights.items()):
            raise SiteError(Fault.TENSOR_NOT_SHARED)

    def _use_own_counts(self) -> None:
        """Replace the site's noised part of the totals by its exact counts. Subclasses override
        it."""

    def _validation(self) -> Contribution:
        scored = self.predict(Role.VALIDATION)
        report = SiteReport(quality=ScoreBreakdown(all_attempts=self.scorer.site_score(scored)))
        return Contribution({"tally": self.scorer.tally(scored)}, report, {"tally": scored})

    def _start_from(self, weights: Array, round_number: int) -> Arrays:
        """Load this site's model as of the end of a round. Returns FedALA's blend, if any."""
        layout = self.setup.blueprint.weights
        if len(weights) != size_of(layout):
            raise SiteError(Fault.TENSOR_NOT_SHARED)
        self.model.pretraining = False
        kept = self._store.state_after(round_number)
        self.model.load_arrays(self._untrained)
        self.load_shared(
            weights, {n: kept.get(OWN_PREFIX + n, a) for n, a in self._own_rows.items()}
        )
        return personalisation.adapt(
            self.model, self.examples, kept, self._rng(round_number, ADAPTING)
        )

    def _rng(self, round_number: int, purpose: int) -> np.random.Generator:
        return site_rng(self.setup.settings.seed, self.site, round_number, purpose)
