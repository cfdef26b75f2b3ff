"""The settings of a run: frozen, typed, and checked once at the edge."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from fedtutor_common.schema import Schema, overlay, read_toml
from fedtutor_common.settings import recommender, tracing, tutor
from fedtutor_common.settings.recommender import RecommenderSettings
from fedtutor_common.settings.tracing import TracingSettings
from fedtutor_common.settings.tutor import TutorSettings

MODEL_DEFAULTS: dict[str, dict[str, Any]] = recommender.DEFAULTS | tracing.DEFAULTS | tutor.DEFAULTS
"""Every model, with the settings in which it departs from those below."""

DEFAULT_MODEL = "tutor"

Strategy = Literal["fedavg", "fedprox", "fedavgm", "fedadam"]
Personalisation = Literal["none", "fedala", "fedper", "finetune", "auto"]

_SERVER_RATES = {"fedadam": 0.01}


class RunSettings(Schema):
    model: str = DEFAULT_MODEL
    seed: int = Field(default=0, ge=0, lt=2**32)
    rounds: int = Field(default=30, ge=1, le=100_000)
    patience: int = Field(default=0, ge=0)
    """Stop after this many rounds without a better validation score. 0 never stops early."""
    pretrain_rounds: int = Field(default=0, ge=0, le=100_000)
    """Rounds that come before `rounds`, for a model that federates an encoder first."""

    # Who takes part.
    fraction: float = Field(default=1.0, gt=0, le=1)
    min_sites: int | None = Field(default=None, ge=1)
    """The quorum. None is a majority of the sites, and at least two where there are two."""
    round_timeout_seconds: float = Field(default=600, gt=0)
    secure_aggregation: bool = True

    # At the coordinator.
    strategy: Strategy = "fedavg"
    server_learning_rate: float = Field(default=1.0, gt=0)
    server_momentum: float = Field(default=0.7, ge=0, lt=1)
    """FedAvgM's momentum and FedAdam's first decay rate."""
    nesterov: bool = False
    """FedAvgM looks ahead, with a momentum that builds up over the first rounds."""

    # At a site.
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(default=0.003, ge=0)
    anneal: bool = False
    """Lower the learning rate to zero, in a straight line, over `rounds`."""
    weight_decay: float = Field(default=0.0, ge=0)
    local_epochs: int = Field(default=1, ge=1)
    batch_size: int = Field(default=32, ge=1)
    proximal_mu: float = Field(default=0.1, ge=0)
    """Used by `fedprox` alone."""
    threads: int = Field(default=1, ge=1, le=256)
    """The same everywhere, because the number of threads changes how torch rounds."""

    personalize: Personalisation = "none"
    personal_layers: int = Field(default=1, ge=1)
    """Layers, counted down from the output, that `fedala` blends and `fedper` keeps."""
    fedala_share: float = Field(default=0.8, gt=0, le=1)
    fedala_rate: float = Field(default=1.0, ge=0)
    finetune_epochs: int = Field(default=3, ge=1)
    """At most: a site stops after the epoch in which it passes 30,000 examples."""

    recommender: RecommenderSettings = RecommenderSettings()
    tracing: TracingSettings = TracingSettings()
    tutor: TutorSettings = TutorSettings()

    @model_validator(mode="before")
    @classmethod
    def _fill_in_the_models_defaults(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        model = given.get("model", DEFAULT_MODEL)
        if not isinstance(model, str) or model not in MODEL_DEFAULTS:
            raise ValueError(f"there is no model {model!r}; choose {', '.join(MODEL_DEFAULTS)}")
        defaults = dict(MODEL_DEFAULTS[model])
        own_strategy = defaults.get("strategy", "fedavg")
        strategy = given.get("strategy", own_strategy)
        if strategy != own_strategy or "server_learning_rate" not in defaults:
            # A server rate means nothing outside the strategy that it was chosen for.
            defaults["server_learning_rate"] = _SERVER_RATES.get(str(strategy), 1.0)
        return overlay(defaults, given)

    @property
    def last_round(self) -> int:
        return self.pretrain_rounds + self.rounds

    def rate_shares(self, round_number: int) -> tuple[float, float]:
        """The share of `learning_rate` at the start of a round, and at its end."""
        left = self.last_round - round_number
        annealing = self.anneal and left < self.rounds
        return ((left + 1) / self.rounds, left / self.rounds) if annealing else (1.0, 1.0)

    def changed(self, **changes: Any) -> "RunSettings":
        return RunSettings.checked(overlay(self.model_dump(), changes), "Settings")


def load_settings(
    config: Path | None = None, earlier: RunSettings | None = None, /, **flags: Any
) -> RunSettings:
    """A model's defaults, under the file's settings, under the flags that are not None.

    The settings of an `earlier` run, which this one continues, take the place of the defaults.
    """
    given = overlay(read_toml(config) if config else {}, flags)
    if earlier:
        inherited = earlier.model_dump() | {"pretrain_rounds": 0}
        if given.get("strategy", earlier.strategy) != earlier.strategy:
            del inherited["server_learning_rate"]
        given = overlay(inherited, given)
    return RunSettings.checked(given, f"Settings ({config})" if config else "Settings")
