"""What the round loop asks of a site, and what a site answers."""

import hashlib
import math
from functools import cached_property
from typing import Annotated, Literal, Self

import msgpack
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from fedtutor_common.protocol.arrays import (
    Array,
    Arrays,
    Float32Vector,
    Float64Vector,
    Layout,
    size_of,
    unflatten,
)
from fedtutor_common.protocol.bloom_filters import MOST_FILTERS, BloomFilter, FilterShape
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import SyncRecord
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo, SharedModel
from fedtutor_common.protocol.run_names import RunId
from fedtutor_common.schema import Identifier, Schema, SiteName
from fedtutor_common.scoring.fairness import ROW_SIZE
from fedtutor_common.scoring.metrics import TALLY_SIZE, Metrics
from fedtutor_common.scoring.verdicts import DIFFERENCE_SIZE
from fedtutor_common.settings.run import RunSettings


def pack(message: Schema) -> bytes:
    return bytes(msgpack.packb(message.model_dump()))


def unpack(packed: bytes) -> object:
    """Plain values, still to be validated."""
    return msgpack.unpackb(packed)


class Blueprint(Schema):
    """The shapes of a model's weights and tables. They depend only on the settings and the
    catalogue."""

    weights: Layout
    counts: tuple[Layout, ...]
    """One layout for each sum of statistics that comes before training."""
    student_columns: dict[str, NonNegativeInt] = {}
    """For each table whose small rows are withheld, the column that counts a row's students."""
    rows_by: dict[str, Literal["skill", "problem"]] = {}
    """The tables that have a row for each skill, or for each problem, of the catalogue."""

    @property
    def tables(self) -> Layout:
        return {name: shape for layout in self.counts for name, shape in layout.items()}

    def rows_in(self, table: str) -> int:
        """The number of rows in `table`. A plain vector is one row."""
        shape = self.tables[table]
        return shape[0] if len(shape) > 1 or table in self.rows_by else 1

    @model_validator(mode="after")
    def _columns_exist(self) -> Self:
        shapes = self.tables
        for name, column in self.student_columns.items():
            if len(shapes.get(name, ())) != 2 or column >= shapes[name][1]:
                raise ValueError(f"{name} has no column {column}")
        return self


class NoiseRequirement(Schema):
    """The noise that a school with a privacy budget needs, if it shares noise with other
    schools."""

    scale: float = Field(gt=0, le=10_000)
    """The least noise with which the run fits the school's budget."""
    colluders: PositiveInt
    students: float = Field(allow_inf_nan=False)
    """The school's number of training students, with the full noise of its budget added."""


class SharedNoise(NoiseRequirement):
    """What satisfies every school: the most noise, the most colluders, and the sum of students."""

    sites: tuple[SiteName, ...]


ProtectionName = Literal["exact", "default", "budget"]
"""How a site protects what it sends."""


class Setup(Schema):
    """All that stays fixed while a model trains. A site is sent it once, and after a restart."""

    run: RunId
    trained_at: float | None = None
    settings: RunSettings
    catalogue: Catalogue
    blueprint: Blueprint
    counts: tuple[Float64Vector, ...] = ()
    """The sums of statistics so far."""
    counted: tuple[tuple[SiteName, ...], ...] = ()
    """For each of those sums, the sites in it."""
    common_ids_only: bool = False
    """The catalogue has no id that one site has alone, although there is no curriculum."""
    protections: tuple[ProtectionName, ...] = ("exact",)
    """The forms of protection that at least one site uses."""
    syncs: tuple[SyncRecord, ...] = ()
    """The ledger, as it was when `counts` were read from it."""
    shared_noise: SharedNoise | None = None
    trains: bool = True
    """False for a sync between runs. `run` is then the sync's id."""

    @model_validator(mode="after")
    def _counts_fit_the_blueprint(self) -> Self:
        sizes = [size_of(layout) for layout in self.blueprint.counts[: len(self.counts)]]
        if sizes != [len(vector) for vector in self.counts] or len(sizes) != len(self.counted):
            raise ValueError("the counts do not fit the blueprint")
        return self

    def changed(self, **changes: object) -> "Setup":
        """A copy with these changes. `model_copy` would keep the cached `digest`, and this does
        not."""
        return Setup(**{name: getattr(self, name) for name in Setup.model_fields} | changes)

    @property
    def sync_name(self) -> str:
        """The ledger's name for the next sum of statistics."""
        return f"{self.run}/sync-{len(self.counts)}"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(pack(self)).hexdigest()

    @cached_property
    def counted_sets(self) -> tuple[frozenset[str], ...]:
        return tuple(map(frozenset, self.counted))

    @property
    def statistics(self) -> Arrays:
        steps = zip(self.counts, self.blueprint.counts, strict=False)
        return {name: array for step in steps for name, array in unflatten(*step).items()}

    def shared_model(self, weights: Array, round_number: int) -> ModelFile:
        """The federation's model, if this round's `weights` are the selected ones."""
        info = ModelInfo(
            run=self.run,
            round=round_number,
            settings=self.settings,
            catalogue=self.catalogue,
            trained_at=self.trained_at,
        )
        return ModelFile(info, unflatten(weights, self.blueprint.weights), self.statistics)


class DeclareIds(Schema):
    """Start a run: read the newest export, and name its skills and problems if `ids`."""

    kind: Literal["declare"] = "declare"
    run: RunId
    settings: RunSettings
    ids: bool
    filters: tuple[BloomFilter, ...] = Field(default=(), max_length=MOST_FILTERS)
    """If there are any, the site names only the ids that pass them all."""


class IdDeclaration(Schema):
    kind: Literal["declaration"] = "declaration"
    catalogue: Catalogue
    protection: ProtectionName = "exact"
    noise_requirement: NoiseRequirement | None = None


class BuildInitialModel(Schema):
    """The coordinator has no torch, so a site builds the starting model for it."""

    kind: Literal["describe"] = "describe"
    run: RunId
    settings: RunSettings
    catalogue: Catalogue
    earlier: SharedModel | None = None
    """The model whose weights to carry over, which may have another catalogue or version."""


class InitialModel(Schema):
    kind: Literal["description"] = "description"
    blueprint: Blueprint
    weights: Float32Vector
    carried_over: bool = False
    """The weights are those of the earlier model, and not untrained ones."""

    @model_validator(mode="after")
    def _weights_fit_the_blueprint(self) -> Self:
        if len(self.weights) != size_of(self.blueprint.weights):
            raise ValueError("the weights do not fit the blueprint")
        return self


class FindCommonIds(Schema):
    """Add the ids that pass `filters` to a new Bloom filter. Without its shape, count them."""

    kind: Literal["sift"] = "sift"
    filter_shape: FilterShape | None = None
    filters: tuple[BloomFilter, ...] = Field(default=(), max_length=MOST_FILTERS)

    def names(self, setup: Setup) -> tuple[str, ...]:
        return (f"ids-{len(self.filters) + bool(self.filter_shape)}",)

    def layout(self, setup: Setup) -> Layout:
        return {"cells": (self.filter_shape.values,)} if self.filter_shape else {"ids": ()}


class CountNewStudents(Schema):
    """Before a `Sync`: for each row, count the students who have answers that were not sent."""

    kind: Literal["census"] = "census"

    def names(self, setup: Setup) -> tuple[str, ...]:
        return (f"census-{len(setup.counts)}",)

    def layout(self, setup: Setup) -> Layout:
        tables, by_row = CountStatistics().layout(setup), setup.blueprint.student_columns
        return {name: shape[:1] for name, shape in tables.items() if name in by_row}


class Sync(Schema):
    """Add to the ledger what has not been sent before, for these `rows` of these tables."""

    kind: Literal["sync"] = "sync"
    rows: dict[str, tuple[NonNegativeInt, ...]]

    def names(self, setup: Setup) -> tuple[str, ...]:
        return (f"sync-{len(setup.counts)}",)

    def layout(self, setup: Setup) -> Layout:
        sizes, rows_in = CountStatistics().layout(setup), setup.blueprint.rows_in
        return {n: (len(r), math.prod(sizes[n]) // rows_in(n)) for n, r in self.rows.items()}


class CountStatistics(Schema):
    """Count all answers afresh, for this run alone. Sites that use the ledger add zeros."""

    kind: Literal["count"] = "count"

    def names(self, setup: Setup) -> tuple[str, ...]:
        """Within a run, sums that have a name in common must have the same members."""
        return (f"count-{len(setup.counts)}",)

    def layout(self, setup: Setup) -> Layout:
        """What each site adds to the sum."""
        return setup.blueprint.counts[len(setup.counts)]


class CountHeldOut(Schema):
    """How many validation students and test students there are to score."""

    kind: Literal["headcount"] = "headcount"

    def names(self, setup: Setup) -> tuple[str, ...]:
        return ("headcount",)

    def layout(self, setup: Setup) -> Layout:
        """Each site caps its counts, at `MOST_HELD_OUT_COUNTED` and `ENOUGH_HELD_OUT_ANSWERS`."""
        return {"validation": (), "test": (), "validation answers": (), "test answers": ()}


MOST_HELD_OUT_COUNTED, ENOUGH_HELD_OUT_STUDENTS = 4, 7
"""A site counts at most 4 students, so a total of 7 has at least three from other schools."""
ENOUGH_HELD_OUT_ANSWERS = 50
"""If the sites have fewer held-out answers in all, nothing is scored."""


class ScoringTask(Schema):
    """A task whose sum includes a tally of scored predictions."""

    detailed: bool = True
    """Whether there are enough held-out students to hide any one. If not, a site that protects
    its scores sends only its validation loss and its numbers of right and wrong answers."""


class Train(ScoringTask):
    """Train round `round` from `weights`, and first validate them if `validates`."""

    kind: Literal["train"] = "train"
    round: PositiveInt
    weights: Float32Vector
    validates: bool
    best_round: NonNegativeInt
    """A site keeps its own state for this round, which may yet be the one selected."""

    def names(self, setup: Setup) -> tuple[str, ...]:
        return f"train-{self.round}", *[f"validate-{self.round - 1}"] * self.validates

    def layout(self, setup: Setup) -> Layout:
        """`update` is the change in the weights times `examples`."""
        return {"examples": (), "update": (len(self.weights),), "tally": (TALLY_SIZE,)}


class Validate(ScoringTask):
    """Score the `weights` that round `round` ended with, on validation data."""

    kind: Literal["validate"] = "validate"
    round: NonNegativeInt
    weights: Float32Vector

    def names(self, setup: Setup) -> tuple[str, ...]:
        return (f"validate-{self.round}",)

    def layout(self, setup: Setup) -> Layout:
        return {"tally": (TALLY_SIZE,)}


class Compare(ScoringTask):
    """Score the selected `weights` beside the `current` model, on the same held-out answers."""

    kind: Literal["compare"] = "compare"
    round: NonNegativeInt
    weights: Float32Vector
    current: SharedModel | None

    def names(self, setup: Setup) -> tuple[str, ...]:
        return ("compare",)

    def layout(self, setup: Setup) -> Layout:
        """`gap` has the `difference_sums`. `objecting` is the number of scored answers if the site
        finds the selected model much worse on its own answers, and otherwise zero."""
        tallies: Layout = {"tally": (TALLY_SIZE,), "earlier_tally": (TALLY_SIZE,)}
        return tallies | {"gap": (DIFFERENCE_SIZE,), "objecting": ()}


class Finish(ScoringTask):
    """Keep the selected model as a candidate, and score it on test data."""

    kind: Literal["finish"] = "finish"
    round: NonNegativeInt
    weights: Float32Vector

    def names(self, setup: Setup) -> tuple[str, ...]:
        return ("finish",)

    def layout(self, setup: Setup) -> Layout:
        layout: Layout = {"tally": (TALLY_SIZE,), "first_attempts": (TALLY_SIZE,), "programs": (2,)}
        groups = len(setup.settings.groups)
        return layout | {"groups": (groups, ROW_SIZE)} if groups else layout


Task = Annotated[
    FindCommonIds
    | CountNewStudents
    | Sync
    | CountStatistics
    | CountHeldOut
    | Train
    | Validate
    | Compare
    | Finish,
    Field(discriminator="kind"),
]
"""The requests whose answers the coordinator sees only as a sum."""


class SiteScore(Schema):
    """A site's metrics on one set of its students. It leaves unmasked, if the policy allows."""

    metrics: Metrics
    students: PositiveInt


class ScoreBreakdown(Schema):
    """None where there was nothing to score, or where the site withholds the figure."""

    all_attempts: SiteScore | None = None
    first_attempts: SiteScore | None = None


MAX_ASSIGNMENTS = 10_000
"""The most that a report has scores for. A site that has more reports on the largest."""


class SiteReport(Schema):
    """What a site sends unmasked, with its part of a sum."""

    seconds: float = Field(default=0, ge=0)
    quality: ScoreBreakdown = ScoreBreakdown()
    assignments: dict[Identifier, ScoreBreakdown] = Field(default={}, max_length=MAX_ASSIGNMENTS)
    personalised: bool | None = None
    """With the final model: whether the site uses one of its own."""
    epsilon_spent: float | None = Field(default=None, ge=0)
    epsilon_limit: float | None = Field(default=None, gt=0)
