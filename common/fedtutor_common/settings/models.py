"""What is known of a model without importing torch: all that a coordinator needs of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedtutor_common.schema import Schema


class Options(Schema):
    """The base of a model's or a strategy's own options. Give each one a default.

    Example:
        >>> class PfaOptions(Options):
        ...     decay: float = 0.9
        >>> PfaOptions(decay=0.5).decay
        0.5
    """


@dataclass(frozen=True, kw_only=True)
class PrivacyRecipe:
    """How a model trains under differential privacy. The guarantee holds whatever is chosen here.

    Args:
        clip: The longest gradient of one student.
        learning_rate: At the start. It falls to zero, which averages out the last rounds' noise.
        full_weight: A student with fewer predictions than this counts for less.
        drift: The learning rate is held down so that noise moves no weight much further in a run.
        counts_share: What the statistics take of a run's budget, relative to its training steps.

    Example:
        >>> recipe = PrivacyRecipe(clip=0.1, learning_rate=6.0, full_weight=200, drift=0.6)
    """

    clip: float
    learning_rate: float
    full_weight: int
    drift: float
    counts_share: float = 0.8


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model's specification. A package offers one under the entry point `fedtutor.models`.

    Args:
        name: What `--model` takes. It is also the name of the entry point.
        implementation: The subclass of `Model`. Give it as "module:Class" in a package, so that
            a coordinator can read the specification without torch.
        version: Raise it when stored weights no longer fit, and override `Model.upgraded`.
        options: The model's own options.
        table: The table of a settings file that holds those options. By default, `name`.
        defaults: The general settings whose defaults differ for this model.
        needs_code: It cannot train without students' programs.
        predicts_mastery: A chance is of doing well on a whole skill, not of the next answer. Such
            a model holds out (student, skill) pairs in place of students.
        counts_own_ids: It learns the ids that a school has alone from `Questions.at_school`. Any
            other model gets rows for them after the shared ones, which stay at the school.
        stack: "module:Class" of a `simulation.batched.Stack`, with which a simulation trains many
            small sites as one batch.
        privacy: Without a recipe, a school that has a privacy budget refuses the model.
        legacy: The specification that predicts with stored files up to its own version, for a model
            that has changed too much for `Model.upgraded`.

    Example:
        >>> spec = ModelSpec(name="pfa", implementation="my_package:Pfa", defaults={"rounds": 10})
        >>> spec.options_table
        'pfa'
    """

    name: str
    implementation: str | type
    version: int = 1
    options: type[Options] = Options
    table: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    needs_code: bool = False
    predicts_mastery: bool = False
    counts_own_ids: bool = False
    stack: str | None = None
    privacy: PrivacyRecipe | None = None
    legacy: "ModelSpec | None" = None

    @property
    def options_table(self) -> str:
        return self.table or self.name
