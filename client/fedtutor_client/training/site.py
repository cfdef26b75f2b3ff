"""A site: its data, and the answer to each request. No policy and no transport."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from fedtutor_client.data.records import site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build, build_any_version, restore
from fedtutor_client.models.torch_state import using_threads
from fedtutor_client.scoring.groups import AttentionLister, group_table
from fedtutor_client.training.common_ids import bloom_filter_part, common_ids_of
from fedtutor_client.training.local_trainer import Contribution, LocalTrainer
from fedtutor_client.training.store import SiteStore
from fedtutor_common.errors import Fault, InputError, SiteError
from fedtutor_common.protocol.arrays import flatten
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    Compare,
    CountStatistics,
    DeclareIds,
    FindCommonIds,
    Finish,
    IdDeclaration,
    InitialModel,
    Setup,
    SiteReport,
    Task,
    Train,
    Validate,
)
from fedtutor_common.settings.run import RunSettings


def count_parameters(settings: RunSettings, catalogue: Catalogue, *, limit: int) -> int:
    """The number of the model's parameters. It raises as soon as that passes `limit`, before the
    weights are initialised."""
    sizes: list[int] = []

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        sizes.append(parameter.numel())
        if sum(sizes) > limit:
            raise SiteError(Fault.TOO_MUCH_WORK)

    with register_module_parameter_registration_hook(count):
        build_any_version(settings, catalogue)
    return sum(sizes)


class Site:
    def __init__(
        self,
        name: str,
        load: Callable[[], Attempts],
        *,
        store: SiteStore | None = None,
        split: Callable[[], Split] = Split,
        device: str = "cpu",
        lister: AttentionLister | None = None,
    ) -> None:
        """`load` and `split` are called once for each run, so the next run gets newer files.

        Args:
            name: The site's name.
            load: Gives its answers.
            store: Keeps its state and models. By default, in memory.
            split: Gives the students' roles.
            device: The torch device.
            lister: Gives the attention list, for the figures of fairness.
        """
        self.name, self.store = name, store or SiteStore()
        self._load, self.split, self._device = load, split, device
        self._lister = lister
        self._loaded: tuple[str, Attempts, Split] | None = None
        self._trainer_type: Callable[..., LocalTrainer] = LocalTrainer
        self.trainer: LocalTrainer | None = None

    def use_trainer(self, trainer_type: Callable[..., LocalTrainer]) -> None:
        self._trainer_type, self.trainer = trainer_type, None

    def declare(self, request: DeclareIds) -> IdDeclaration:
        attempts, _ = self.data_of(request.run)
        if not request.ids:
            return IdDeclaration(catalogue=Catalogue())
        if request.filters:
            return IdDeclaration(catalogue=common_ids_of(attempts, request.filters))
        return IdDeclaration(catalogue=site_catalogue(attempts, self.name))

    def initial_model(self, request: BuildInitialModel) -> InitialModel:
        model = build(request.settings, request.catalogue)
        blueprint, carried = model.blueprint(), None
        if request.earlier and request.earlier.info.settings.model == request.settings.model:
            with suppress(InputError):  # This version of the model cannot read the earlier one.
                carried = model.carried_over(restore(request.earlier.unpacked()))
        weights = flatten(model.arrays() | (carried or {}), blueprint.weights)
        return InitialModel(blueprint=blueprint, weights=weights, carried_over=carried is not None)

    def contribute(self, setup: Setup, task: Task) -> Contribution:
        """The site's exact part."""
        started = time.perf_counter()
        with self.working(setup):
            if isinstance(task, FindCommonIds):
                return Contribution(
                    bloom_filter_part(self.data_of(setup.run)[0], task), SiteReport()
                )
            trainer = self.trainer_for(setup)
            match task:
                case CountStatistics():
                    part = trainer.count()
                case Train():
                    part = trainer.train(task)
                case Validate():
                    part = trainer.validate(task)
                case Compare():
                    part = trainer.compare(task)
                case Finish():
                    part = self._with_groups(trainer.finish(task), trainer)
                case _:  # The others are for a site that protects what it sends.
                    raise SiteError(Fault.BAD_MESSAGE)
        seconds = time.perf_counter() - started
        return replace(part, report=part.report.model_copy(update={"seconds": seconds}))

    @contextmanager
    def working(self, setup: Setup) -> Iterator[None]:
        """The context in which all work on a run's answers is done."""
        with using_threads(setup.settings.threads):
            yield

    def trainer_for(self, setup: Setup) -> LocalTrainer:
        if self.trainer is None or self.trainer.setup.digest != setup.digest:
            self.trainer = None  # Free the old one first.
            attempts, split = self.data_of(setup.run)
            self.trainer = self._trainer_type(
                self.name, attempts, setup, split, self.store, self._device
            )
        return self.trainer

    def data_of(self, run: str) -> tuple[Attempts, Split]:
        if self._loaded is None or self._loaded[0] != run:
            self._loaded = self.trainer = None
            self._loaded = run, self._load(), self.split()
        return self._loaded[1:]

    def _with_groups(self, part: Contribution, trainer: LocalTrainer) -> Contribution:
        """Adds the table of fairness, unless the trainer has sent zeros in its place."""
        groups, model = trainer.setup.settings.groups, self.store.model
        if not groups or "groups" in part.arrays or model is None:
            return part
        attempts, scored = self.data_of(trainer.setup.run)[0], trainer.predict(Role.TEST)
        table = group_table(groups, attempts, scored, model, self._lister)
        return replace(part, arrays=part.arrays | {"groups": table})
