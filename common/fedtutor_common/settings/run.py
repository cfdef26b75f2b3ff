"""The settings of a run: frozen, typed, and checked once at the edge."""

from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue, StringConstraints

from fedtutor_common.schema import Schema, overlay

DEFAULT_MODEL = "tutor"
Personalisation = Literal["none", "fedala", "fedper", "finetune", "auto"]
MAX_GROUPS, MAX_GROUP_NAME = 32, 64
"""The most groups of students that a run compares, and the most characters in a name."""
GroupName = Annotated[str, StringConstraints(min_length=1, max_length=MAX_GROUP_NAME)]


class GeneralSettings(Schema):
    """The settings that every model has. A model's specification may change their defaults."""

    model: str = Field(default=DEFAULT_MODEL, max_length=64)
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
    exact: bool = False
    """Sum counts and scores without noise. Each school must allow it in its policy."""
    groups: tuple[GroupName, ...] = Field(default=(), max_length=MAX_GROUPS)
    """The groups of students to compare, as the schools' `group` column names them."""

    # At the coordinator.
    strategy: str = Field(default="fedavg", max_length=64)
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


class RunSettings(GeneralSettings):
    """A run's settings as they are sent and stored. `load_settings` makes them.

    They are plain data, so they can be read where the model or the strategy is not installed.
    """

    model_version: int = Field(ge=1)
    options: dict[str, JsonValue] = {}
    """The model's own options, all of them, so that later defaults do not change a stored model."""
    strategy_options: dict[str, JsonValue] = {}

    @property
    def last_round(self) -> int:
        return self.pretrain_rounds + self.rounds

    @property
    def noised(self) -> bool:
        """Whether counts and scores get noise. Schools can share noise only inside a masked sum."""
        return self.secure_aggregation and not self.exact

    def rate_shares(self, round_number: int) -> tuple[float, float]:
        """The share of `learning_rate` at the start of a round, and at its end."""
        left = self.last_round - round_number
        annealing = self.anneal and left < self.rounds
        return ((left + 1) / self.rounds, left / self.rounds) if annealing else (1.0, 1.0)

    def changed(self, **changes: Any) -> "RunSettings":
        """A checked copy, with these settings changed. A value of None changes nothing."""
        return RunSettings.checked(overlay(self.model_dump(), changes), "Settings")
