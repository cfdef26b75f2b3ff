"""The school's rules for what may leave it. Nothing that a coordinator sends can loosen them."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from fedtutor_client.folder import POLICY_FILE
from fedtutor_common.aggregation.session import USUAL_MIN_SITES
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.transport import MAX_SITES
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.schema import Schema
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS, STRATEGIES, Registry
from fedtutor_common.settings.run import RunSettings

PRIVATE_PERSONALISATIONS = ("none", "finetune", "auto")
"""The methods that run only after the last round. The others would carry weights without noise
into the next update."""
STEP_SETTINGS = "learning_rate", "optimizer", "local_epochs", "batch_size", "weight_decay", "anneal"
"""Under differential privacy, the model's recipe takes the place of these."""


def _installed(registry: Registry[Any]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in registry.names:
            raise ValueError(f"it is not installed; choose from {', '.join(registry.names)}")
        return name

    return AfterValidator(check)


def _fingerprint(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{4}(-[0-9a-f]{4}){7}", text := text.strip().lower()):
        raise ValueError("a fingerprint is eight groups of four characters, as `site join` prints")
    return text


class Limits(Schema):
    rounds: int = Field(default=1000, ge=1)
    epochs: int = Field(default=20, ge=1)
    parameters: int = Field(default=20_000_000, ge=1)
    threads: int = Field(default=16, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _has_no_budget(cls, given: Any) -> Any:
        """`epsilon` ends up here if a user uncomments it but not the [privacy] heading."""
        if isinstance(given, dict) and "epsilon" in given:
            raise ValueError("epsilon belongs under [privacy]; uncomment that heading too")
        return given


class Privacy(Schema):
    """Student-level differential privacy."""

    epsilon: float = Field(ge=0.1, le=100)
    epsilon_per_run: float | None = Field(default=None, ge=0.1, le=100)
    runs: int | None = Field(default=None, ge=1, le=1000)
    shared_noise: StrictBool = False
    colluders: int = Field(default=1, ge=1, le=MAX_SITES)

    @model_validator(mode="after")
    def _has_nothing_ignored(self) -> Self:
        if self.colluders > 1 and not self.shared_noise:
            raise ValueError("colluders counts only with shared_noise = true")
        return self


class Policy(Schema):
    models: tuple[Annotated[str, _installed(MODELS)], ...] = MODELS.built_in
    strategies: tuple[Annotated[str, _installed(STRATEGIES)], ...] = STRATEGIES.built_in
    allow_unmasked: StrictBool = False
    allow_exact: StrictBool = False
    send_evidence: StrictBool = True
    min_sites: int = Field(default=USUAL_MIN_SITES, ge=2, le=MAX_SITES)
    min_group: int = Field(default=10, ge=1)
    peers: tuple[Annotated[str, AfterValidator(_fingerprint)], ...] | None = None
    limits: Limits = Limits()
    privacy: Privacy | None = None

    @classmethod
    def load(cls, folder: Path) -> Self:
        """A lost file is an error: the defaults may be weaker than what it said."""
        return cls.from_toml(folder / POLICY_FILE)

    def admit_model(self, settings: RunSettings) -> None:
        """Refuse a trained model that may not run here, before any plug-in is loaded."""
        if settings.model not in self.models:
            raise SiteError(Fault.MODEL_NOT_ALLOWED, _not_listed(settings.model, "models"))
        if settings.finetune_epochs > self.limits.epochs or settings.threads > self.limits.threads:
            raise SiteError(Fault.TOO_MUCH_WORK)

    def admit(self, settings: RunSettings) -> None:
        """Refuse a run that asks for more than this policy gives, before any plug-in is loaded."""
        self.admit_model(settings)
        if settings.strategy not in self.strategies:
            detail = _not_listed(settings.strategy, "strategies")
            raise SiteError(Fault.STRATEGY_NOT_ALLOWED, detail)
        if not settings.secure_aggregation and not self.allow_unmasked:
            raise SiteError(Fault.MASKING_REQUIRED)
        if settings.exact and not (self.allow_exact or self.allow_unmasked):
            raise SiteError(Fault.NOISE_REQUIRED)
        if settings.last_round > self.limits.rounds or settings.local_epochs > self.limits.epochs:
            raise SiteError(Fault.TOO_MUCH_WORK)
        if self.privacy:
            require_private(settings)


def require_private(settings: RunSettings) -> None:
    """Refuse settings that differential privacy does not support, or would ignore."""
    if (
        MODELS[settings.model].privacy is None
        or settings.personalize not in PRIVATE_PERSONALISATIONS
    ):
        raise SiteError(Fault.PRIVACY_UNSUPPORTED)
    usual = load_settings(model=settings.model)
    if ignored := [n for n in STEP_SETTINGS if getattr(settings, n) != getattr(usual, n)]:
        detail = f"Differential privacy sets its own steps; leave out {', '.join(ignored)}."
        raise SiteError(Fault.SETTING_IGNORED, detail)


def _not_listed(name: str, key: str) -> str:
    return f"To train with {name!r}, install it and add it to `{key}` in {POLICY_FILE}."


_TEMPLATE = """\
# What may leave this school. The coordinator cannot change it, and an edit counts from the next
# request. `fedtutor site audit` shows what has left. Commented values are the defaults.

# The models and strategies that may run on this school's data. One from another package runs only
# if it is installed here and named here.
# models = {models}
# strategies = {strategies}

# Updates, counts and scores leave only inside a masked sum of at least this many schools.
# Setting 2 lets the other school of a pair work out this one's update.
# min_sites = {policy.min_sites}

# true lets the coordinator see this school's own updates and counts when a run turns masking off.
# allow_unmasked = false

# true allows runs with `exact = true`: every id is named, and counts and scores get no noise.
# allow_exact = false

# false keeps this school's answers out of the ledger, in nightly syncs and in runs. The school
# still receives what the others have learned.
# send_evidence = true

# A quality figure on fewer students than this is withheld.
# min_group = {policy.min_group}

# Mask only with these schools. Ask each for its fingerprint directly. The default is any.
# peers = ["0123-4567-89ab-cdef-0123-4567-89ab-cdef"]

# The most that a run may ask for.
[limits]
# rounds = {policy.limits.rounds}
# epochs = {policy.limits.epochs}
# parameters = {policy.limits.parameters}
# threads = {policy.limits.threads}

# Differential privacy for each student, at delta = 1e-5. To turn it on, uncomment the heading and
# `epsilon`, the budget over all runs. A run uses all that is left, or at most `epsilon_per_run`.
# [privacy]
# epsilon = 8.0
# epsilon_per_run = 3.0

# Spread the budget evenly over this many runs, such as a year of monthly ones.
# runs = 12

# true adds only a part of the noise, beside the other schools that choose it, which makes a far
# better model. Epsilon then holds if the coordinator follows the protocol, and at most `colluders`
# schools pool what they know with it.
# shared_noise = false
# colluders = 1
"""


def write_default(folder: Path) -> None:
    """A commented policy file that changes no default. An existing file is left alone."""
    if not (folder / POLICY_FILE).exists():
        models, strategies = json.dumps(MODELS.built_in), json.dumps(STRATEGIES.built_in)
        text = _TEMPLATE.format(policy=Policy(), models=models, strategies=strategies)
        write_atomically(folder / POLICY_FILE, text.encode(), mode=0o644)
