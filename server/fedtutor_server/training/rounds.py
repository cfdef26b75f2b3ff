"""The round loop: state in, state out, against a backend that returns sums.

`prepare`, then `advance` until `TrainingState.closed`, then `compare` and `finish`. Any of them may
raise `NoQuorum`, which changes nothing, so the caller can wait and call it again.

A masked sum that was interrupted is repeated only with the same sites. Without them, the run goes
on without that round or score. Only `count` cannot, and raises `SumLost`.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedtutor_common.aggregation.session import USUAL_MIN_SITES
from fedtutor_common.errors import Fault, FedtutorError, InputError
from fedtutor_common.protocol.arrays import (
    Arrays,
    Float32Vector,
    size_of,
    unflatten,
)
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    ENOUGH_HELD_OUT_ANSWERS,
    ENOUGH_HELD_OUT_STUDENTS,
    BuildInitialModel,
    Compare,
    CountHeldOut,
    DeclareIds,
    Finish,
    IdDeclaration,
    Setup,
    SharedNoise,
    Task,
    Train,
    Validate,
)
from fedtutor_common.protocol.modelfile import ModelFile, SharedModel
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.fairness import GROUP_NOISE, group_figures
from fedtutor_common.scoring.metrics import TALLY_SIZE, constant_guess, measure
from fedtutor_common.settings.plugins import strategy_for
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.aggregation.backend import Backend, NoQuorum, SumLost, SumResult
from fedtutor_server.training.ledger import Ledger
from fedtutor_server.training.results import Round, RunResult, SiteRound, Validation, WarmStart
from fedtutor_server.training.selection import RoundSelection
from fedtutor_server.training.summed_statistics import with_next_counts


class TrainingState(Schema):
    """A run's checkpoint. With the run's `Setup`, it is all that is needed to resume."""

    round: int = 0
    weights: Float32Vector
    strategy_state: dict[str, Float32Vector] = {}
    carried_over: bool = False
    """The weights of round 0 are those of an earlier model."""
    best_round: int = 0
    best_weights: Float32Vector
    heads: dict[str, float] | None = None
    """The numbers of held-out students and answers. None unless sites use the default
    protection."""
    standing: RoundSelection = RoundSelection()
    undone: tuple[int, ...] = ()
    """The rounds that hurt validation. After each, the coordinator takes steps of half the size."""
    skipped: bool = False
    """The last round was lost or dropped, so these weights may have been validated before."""
    closed: bool = False
    """Training is over, and the best round is the selected one."""
    cut_short: bool = False
    """It was closed before its rounds or its patience were used up."""

    @property
    def is_trained(self) -> bool:
        return self.best_round > 0 or self.carried_over

    def has_answers(self, *roles: str) -> bool:
        """Whether there are enough answers in these roles to score at all."""
        return (
            not self.heads
            or sum(self.heads[f"{r} answers"] for r in roles) >= ENOUGH_HELD_OUT_ANSWERS
        )

    def has_enough(self, *roles: str) -> bool:
        """Whether there are also enough students for detailed scores."""
        students = (
            sum(self.heads[role] for role in roles) if self.heads else ENOUGH_HELD_OUT_STUDENTS
        )
        return self.has_answers(*roles) and students >= ENOUGH_HELD_OUT_STUDENTS


@dataclass(frozen=True)
class RoundStep:
    progress: TrainingState
    round: Round | None
    validation: Validation | None


def quorum_of(settings: RunSettings, sites: int) -> int:
    return settings.min_sites or sites // 2 + 1


def prepare(
    run: str,
    settings: RunSettings,
    backend: Backend,
    *,
    curriculum: Catalogue | None = None,
    start_from: ModelFile | None = None,
    trained_at: float | None = None,
) -> tuple[Setup, TrainingState]:
    """Agree on the catalogue and get the first weights. The set-up has no statistics yet.

    Args:
        run: The run's id.
        settings: The run's settings.
        backend: Reaches the sites.
        curriculum: The catalogue. By default, the ids that the sites name and those of
            `start_from`.
        start_from: A model whose weights to continue from.
        trained_at: The time to record in the model file. None for a simulation.
    """
    sites, quorum = _present(settings, backend)
    request = DeclareIds(run=run, settings=settings, ids=curriculum is None)
    declared = backend.declare(sites, request, quorum=quorum)
    known = [start_from.info.catalogue] if start_from else []
    catalogue = curriculum or Catalogue.union(
        [*known, *(declared[site].catalogue for site in sorted(declared))]
    )
    protections = tuple(sorted({each.protection for each in declared.values()}))
    if not (catalogue.skills or catalogue.problems or "default" in protections):
        raise InputError("No site declared a skill or a problem; give the run a --curriculum.")
    earlier = SharedModel.of(start_from) if start_from else None
    model = backend.initial_model(
        sorted(declared),
        BuildInitialModel(run=run, settings=settings, catalogue=catalogue, earlier=earlier),
    )
    if earlier and not model.carried_over:
        then = earlier.info.settings
        if then.model_version == settings.model_version and then.options != settings.options:
            raise InputError(
                f"The model of run {earlier.info.name} has another shape; "
                "start from it with the same model and sizes."
            )
    setup = Setup(
        run=run,
        trained_at=trained_at,
        settings=settings,
        catalogue=catalogue,
        blueprint=model.blueprint,
        common_ids_only=curriculum is None and "default" in protections,
        protections=protections,
        shared_noise=_shared_noise(declared),
    )
    weights = model.weights
    return setup, TrainingState(
        weights=weights, best_weights=weights, carried_over=model.carried_over
    )


def warm_start_of(earlier: ModelFile, setup: Setup, progress: TrainingState) -> WarmStart:
    now, before = setup.catalogue, earlier.info.catalogue
    return WarmStart(
        weights=progress.carried_over,
        new_skills=len(now.skills.keys() - before.skills.keys()),
        new_problems=len(now.problems.keys() - before.problems.keys()),
    )


def needs_counts(setup: Setup) -> bool:
    return len(setup.counts) < len(setup.blueprint.counts)


def count(setup: Setup, backend: Backend, ledger: Ledger, *, keep_rare: bool = False) -> Setup:
    """The set-up with its next sum of statistics. `keep_rare` is for a model that is not shared."""
    sites, quorum = _present(setup.settings, backend)
    return with_next_counts(setup, backend, ledger, sites, quorum, keep_rare=keep_rare)


def advance(
    setup: Setup,
    progress: TrainingState,
    backend: Backend,
    *,
    last: bool = False,
    undo: bool = True,
) -> RoundStep:
    """Train one round or, if the rounds are used up, validate the last weights.

    Args:
        setup: The run's, with all its statistics.
        progress: The state after the round before.
        backend: Reaches the sites.
        last: Whether to end training now, although rounds are left.
        undo: Whether to go back to the best weights, and drop this round's update, if validation
            shows that the round before made the model much worse.
    """
    settings = setup.settings
    started = time.perf_counter()
    sites, quorum = _present(settings, backend)
    if progress.heads is None and "default" in setup.protections:
        heads = _unless_lost(backend, sites, setup, CountHeldOut(), quorum).arrays
        progress = progress.model_copy(update={"heads": {n: float(heads[n]) for n in heads}})
    detailed = progress.has_enough("validation")
    validates = progress.has_answers("validation") and not progress.skipped

    def validated() -> SumResult:
        task = Validate(round=progress.round, weights=progress.weights, detailed=detailed)
        if not validates:
            return SumResult({"tally": np.zeros(TALLY_SIZE)}, {})
        return _unless_lost(backend, sites, setup, task, quorum)

    if last or progress.round >= settings.last_round:
        progress, validation = _judged(settings, progress, validated(), undo)
        closed = {"closed": True, "cut_short": progress.round < settings.last_round}
        return RoundStep(progress.model_copy(update=closed), None, validation)

    number = progress.round + 1
    chosen = _sample(settings, number, sites)
    # Rounds can be compared only on the same sites, so a sample never validates for all.
    together = len(chosen) == len(sites)
    scores = None if together else validated()
    task = Train(
        round=number,
        weights=progress.weights,
        validates=together and validates,
        best_round=progress.best_round,
        detailed=detailed,
    )
    needed = quorum if together else quorum_of(settings, len(chosen))
    try:
        total = _unless_lost(backend, chosen, setup, task, needed)
    except NoQuorum as shortfall:
        temporary = all(fault.temporary for fault in shortfall.faults.values())
        if together or (temporary and shortfall.needed <= len(chosen)):
            raise
        total = _unless_lost(backend, sites, setup, task, quorum)  # Ask all sites instead.
    progress, validation = _judged(settings, progress, scores or total, undo)
    skipped = not total.reports or bool(validation and validation.undone)
    if not skipped:
        progress = _updated(settings, progress, total.arrays)
    progress = progress.model_copy(update={"round": number, "skipped": skipped})
    return RoundStep(progress, _record(number, time.perf_counter() - started, total), validation)


def stop_training(settings: RunSettings, progress: TrainingState) -> TrainingState:
    """End training without validating the last weights. They are selected if no trained round
    has been validated, and none was undone."""
    unknown = not progress.is_trained or not progress.standing.best_losses
    latest = {"best_round": progress.round, "best_weights": progress.weights}
    chosen = latest if unknown and not progress.undone else {}
    closed = {"closed": True, "cut_short": progress.round < settings.last_round}
    return progress.model_copy(update=closed | chosen)


def compare(
    setup: Setup, progress: TrainingState, backend: Backend, current: SharedModel | None
) -> SumResult:
    """The sums from which the selected model's verdict is read."""
    sites, quorum = _present(setup.settings, backend)
    task = Compare(
        round=progress.best_round,
        weights=progress.best_weights,
        current=current,
        detailed=progress.has_enough("validation", "test"),
    )
    return _unless_lost(backend, sites, setup, task, quorum)


def finish(setup: Setup, progress: TrainingState, backend: Backend) -> RunResult:
    """Send the selected model to the sites, and score it on the test data. This happens only
    once."""
    sites, quorum = _present(setup.settings, backend)
    detailed = progress.has_enough("test")
    task = Finish(round=progress.best_round, weights=progress.best_weights, detailed=detailed)
    total = _unless_lost(backend, sites, setup, task, quorum)
    programs, unparsed = total.arrays["programs"].clip(min=0)
    groups, by_group = setup.settings.groups, total.arrays.get("groups", np.zeros(0))
    return RunResult(
        rounds=progress.round,
        best_round=progress.best_round,
        test=measure(total.arrays["tally"]),
        constant=constant_guess(total.arrays["tally"]),
        first_attempts=measure(total.arrays["first_attempts"]),
        groups=group_figures(groups if len(by_group) else (), by_group, GROUP_NOISE * total.noise),
        sites=total.reports,
        programs=round(programs),
        unparsed_programs=round(min(unparsed, programs)),
    )


def selected_model(setup: Setup, progress: TrainingState) -> ModelFile:
    return setup.shared_model(progress.best_weights, progress.best_round)


def _shared_noise(declared: Mapping[str, IdDeclaration]) -> SharedNoise | None:
    requirements = {
        site: each.noise_requirement
        for site, each in sorted(declared.items())
        if each.noise_requirement
    }
    if not requirements:
        return None
    return SharedNoise(
        scale=max(noise_requirement.scale for noise_requirement in requirements.values()),
        colluders=max(noise_requirement.colluders for noise_requirement in requirements.values()),
        students=sum(noise_requirement.students for noise_requirement in requirements.values()),
        sites=tuple(requirements),
    )


def _present(settings: RunSettings, backend: Backend) -> tuple[Sequence[str], int]:
    members, online = backend.members(), backend.online()
    quorum = quorum_of(settings, len(members)) if members else USUAL_MIN_SITES
    if len(online) < quorum:
        raise NoQuorum(quorum, dict.fromkeys(set(members) - set(online), Fault.NO_REPLY))
    return online, quorum


def _unless_lost(
    backend: Backend, sites: Sequence[str], setup: Setup, task: Task, quorum: int
) -> SumResult:
    """A sum that its sites will not repeat counts as empty, so that the run can go on."""
    try:
        return backend.add_up(sites, setup, task, quorum=quorum)
    except SumLost as lost:
        layout = task.layout(setup)
        faults = dict.fromkeys(sites, Fault.ROUND_REPLAYED) | lost.faults
        return SumResult(unflatten(np.zeros(size_of(layout)), layout), {}, faults)


def _sample(settings: RunSettings, number: int, sites: Sequence[str]) -> list[str]:
    wanted = max(
        math.ceil(round(settings.fraction * len(sites), 9)), settings.min_sites or USUAL_MIN_SITES
    )
    order = np.random.default_rng([settings.seed, number]).permutation(len(sites))
    return [sites[index] for index in sorted(order[:wanted])]


def _judged(
    settings: RunSettings, progress: TrainingState, total: SumResult, undo: bool
) -> tuple[TrainingState, Validation | None]:
    """`progress` after the validation of its latest weights, and that validation if it may be
    shown.

    If no round has a score, the latest weights count as the best.
    """
    tally, scored = total.arrays["tally"], None
    if (metrics := measure(tally)) and (constant := constant_guess(tally)):
        scored = Validation(round=progress.round, metrics=metrics, constant=constant)
    pretraining = 0 < settings.pretrain_rounds >= progress.round  # Nothing predicts yet.
    changes: dict[str, object] = {}
    standing, is_best = progress.standing, not progress.standing.best_losses
    if scored and not pretraining:
        changes["standing"] = standing = standing.after(
            scored, total.reports, anneals=settings.anneal
        )
        is_best = standing.is_best
    if is_best:
        changes |= {"best_round": progress.round, "best_weights": progress.weights}
    elif scored and undo and standing.has_diverged(scored):
        scored = scored.model_copy(update={"undone": True})
        changes |= {
            "weights": progress.best_weights,
            "strategy_state": {},
            "standing": RoundSelection(best_losses=standing.best_losses),
            "undone": (*progress.undone, progress.round),
        }
    stalled = not is_best and 0 < settings.patience <= progress.round - progress.best_round
    reported = scored if progress.has_enough("validation") else None
    return progress.model_copy(update=changes | {"closed": stalled}), reported


def _updated(settings: RunSettings, progress: TrainingState, total: Arrays) -> TrainingState:
    if total["examples"] <= 0:
        raise InputError(
            f"The sites in this round have nothing for `{settings.model}` to train on; "
            "see `fedtutor data check`, and the model's limits in docs/models.md."
            + " A school needs five training students, unless the run is `exact`."
            * settings.noised
        )
    # Momentum from pretraining would go on moving an encoder that is now frozen.
    state = {} if progress.round == settings.pretrain_rounds else progress.strategy_state
    change, after = strategy_for(settings).server_step(total["update"] / total["examples"], state)
    # Round to float32 as a checkpoint does, so that resuming changes nothing.
    state = {name: np.ravel(vector).astype(np.float32) for name, vector in after.items()}
    weights = (progress.weights + change / 2 ** len(progress.undone)).astype(np.float32)
    if not np.isfinite(weights).all():
        raise FedtutorError(f"Round {progress.round + 1} diverged; lower server_learning_rate.")
    return progress.model_copy(update={"weights": weights, "strategy_state": state})


def _record(number: int, seconds: float, total: SumResult) -> Round:
    sites = {
        site: SiteRound(
            report=total.reports.get(site),
            fault=total.faults.get(site),
            bytes_down=total.bytes_down.get(site, 0),
            bytes_up=total.bytes_up.get(site, 0),
        )
        for site in sorted({*total.reports, *total.faults})
    }
    return Round(
        number=number,
        ended_at=time.time(),
        seconds=seconds,
        masking_seconds=total.masking_seconds,
        examples=max(round(float(total.arrays["examples"])), 0),
        sites=sites,
    )
