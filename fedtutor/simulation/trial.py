"""One training on some sites, and what it predicts of the answers that it is tested on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from fedtutor.simulation.in_process import InProcess
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.nightly import NightlySyncs, Received, cumulative_evidence
from fedtutor.simulation.protected import Protected, all_ids, arrivals_of
from fedtutor.simulation.training import TrainingOutput, Watcher, in_process, train
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.replaying import replay
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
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
        """One site shares nothing, so only two or more are protected."""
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
            received = NightlySyncs(data, split, arrivals).played(cut, ledger, curriculum)
        return cls(data, split, cut, trained_on, backend, training, received)

    def predictions(self) -> dict[str, Predictions]:
        """By site. Each learns from its own later answers, and from the nightly syncs."""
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

    def shared_model(self) -> ModelFile:
        """It says up to when its counts hold these sites' answers."""
        frames = [attempts.frame for attempts in self.trained_on.values()]
        until = max((frame["time"].max() for frame in frames if "time" in frame), default=0.0)
        model = self.training.model
        return replace(model, info=model.info.model_copy(update={"answers_until": float(until)}))
