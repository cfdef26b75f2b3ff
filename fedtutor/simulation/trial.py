"""One training on some sites, and what it predicts of the answers that it is tested on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from fedtutor.simulation.in_process import InProcess
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.nightly import NightlySyncs, Received, cumulative_evidence
from fedtutor.simulation.protected import Protected, all_ids, arrivals_of
from fedtutor.simulation.training import TrainingOutput, Watcher, in_process, train
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.replaying import replay
from fedtutor_common.aggregation.ledger_rows import published_tables
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows, sum_by_id
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import OPTION_COLUMNS, OPTIONS
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.training.ledger import Ledger


@dataclass(frozen=True)
class SimulatedTrial:
    """It is tested on held-out students or, with a `cut`, on every answer from then on."""

    data: Mapping[str, Attempts]
    split: Split
    cut: Cutoff | None
    trained_on: Mapping[str, Attempts]
    backend: InProcess
    training: TrainingOutput
    received: Mapping[str, Received]
    """What the nightly syncs brought each site, if there were any."""
    sums_options: bool
    """Whether the sites have responses, and would count their options in a sync."""

    @classmethod
    def run(
        cls,
        data: Mapping[str, Attempts],
        split: Split,
        settings: RunSettings,
        *,
        cut: Cutoff | None = None,
        curriculum: Catalogue | None = None,
        watch: Watcher | None = None,
        keep_rare: bool = False,
        epsilon: float | None = None,
    ) -> "SimulatedTrial":
        """Train on `data`. With two sites or more, they protect what they share as real schools do.

        Args:
            data: Each site's answers.
            split: The students' roles.
            settings: The run's settings.
            cut: If given, only earlier answers are trained on, and later ones are predicted.
            curriculum: The catalogue. By default, the ids that two sites have.
            watch: Called after each round.
            keep_rare: As for `train`.
            epsilon: Gives every site this privacy budget, with shared noise.
        """
        trained_on = cut.past(data) if cut else data
        arrivals, ledger = arrivals_of(data, settings.seed), Ledger()
        if len(trained_on) > 1 or epsilon:
            backend: InProcess = Protected(trained_on, split, arrivals, epsilon=epsilon)
        else:
            backend = in_process(trained_on, split)
        if epsilon:  # Private sites name no ids, so all of theirs stand for a public curriculum.
            curriculum = curriculum or all_ids(trained_on)
        training = train(
            backend,
            settings,
            curriculum=curriculum,
            watch=watch,
            keep_rare=keep_rare,
            ledger=ledger,
        )
        received = {}
        if cut and cut.syncs and len(data) > 1 and not epsilon:  # A budget sends no evidence.
            received = NightlySyncs(data, split, arrivals).sync_each_night(cut, ledger, curriculum)
        sums_options = len(trained_on) > 1 and not epsilon and (cut is None or cut.syncs)
        sums_options &= any("response" in attempts.frame for attempts in data.values())
        return cls(data, split, cut, trained_on, backend, training, received, sums_options)

    def predictions(self) -> dict[str, Predictions]:
        """Each site's test predictions. After a cutoff, a site also learns from each answer and
        sync."""
        if self.cut is None:
            return self.backend.test_predictions()
        return {
            site: replay(
                self.own_model(site) or self.training.model,
                site,
                attempts,
                self.cut.later(attempts),
                cumulative_evidence(self.received.get(site, [])),
            )
            for site, attempts in self.data.items()
        }

    def own_model(self, site: str) -> ModelFile | None:
        return self.backend.sites[site].store.model if site in self.backend.sites else None

    def with_option_counts(self, model: ModelFile) -> ModelFile:
        """A real school has these from the ledger. No prediction rests on them."""
        if not self._option_counts:
            return model
        table = sum_by_id(["", *model.info.catalogue.problems], self._option_counts, OPTION_COLUMNS)
        return replace(model, statistics=model.statistics | {OPTIONS: table})

    @cached_property
    def _option_counts(self) -> list[LedgerRows]:
        if not self.sums_options:
            return []
        info = self.training.model.info
        nights = NightlySyncs(
            self.trained_on, self.split, arrivals_of(self.data, info.settings.seed)
        )
        nights.sync_everything(ledger := Ledger(), info.catalogue)
        return ledger.parts(published_tables()[OPTIONS].key)

    def shared_model(self) -> ModelFile:
        """The federation's model, with the time of the latest answer that it was trained on."""
        frames = [attempts.frame for attempts in self.trained_on.values()]
        until = max((frame["time"].max() for frame in frames if "time" in frame), default=0.0)
        model = self.training.model
        return replace(model, info=model.info.model_copy(update={"answers_until": float(until)}))
