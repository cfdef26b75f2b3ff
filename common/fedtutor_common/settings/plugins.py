"""Finds the installed models and strategies. The built-in ones are entry points like any other."""

from dataclasses import replace
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from fedtutor_common.errors import InputError
from fedtutor_common.settings.models import ModelSpec
from fedtutor_common.settings.run import RunSettings
from fedtutor_common.settings.strategies import Strategy

Plugin = TypeVar("Plugin")


class Registry(Generic[Plugin]):
    """Listing names imports nothing. A plug-in's code runs only once it is looked up by name."""

    def __init__(self, kind: str, group: str) -> None:
        self._kind, self._group = kind, group
        self._loaded: dict[str, Plugin] = {}

    @cached_property
    def _installed(self) -> dict[str, list[EntryPoint]]:
        found: dict[str, list[EntryPoint]] = {}
        for point in entry_points(group=self._group):
            found.setdefault(point.name, []).append(point)
        # No package can take the place of a built-in one, which every default policy allows.
        return {name: list(filter(_is_ours, points)) or points for name, points in found.items()}

    @property
    def names(self) -> list[str]:
        return sorted(self._installed.keys() | self._loaded.keys())

    @cached_property
    def built_in(self) -> tuple[str, ...]:
        return tuple(sorted(n for n, points in self._installed.items() if _is_ours(points[0])))

    def __getitem__(self, name: str) -> Plugin:
        if name not in self._loaded:
            self._loaded[name] = self._entry_point(name).load()
        return self._loaded[name]

    def register(self, name: str, plugin: Plugin) -> None:
        """Add one for this process only. It replaces any that was registered under the name."""
        if name in self._installed and self[name] != plugin:
            raise InputError(f"An installed {self._kind} is called {name!r}; choose another name.")
        self._loaded[name] = plugin

    def _entry_point(self, name: str) -> EntryPoint:
        points = self._installed.get(name, [])
        if not points:
            raise InputError(
                f"There is no {self._kind} {name!r} here; install the package that has it, "
                f"or choose from {', '.join(self.names)}."
            )
        if len(points) > 1:
            packages = " and ".join(point.dist.name for point in points if point.dist)
            raise InputError(f"{packages} both have a {self._kind} {name!r}; uninstall one.")
        return points[0]


def _is_ours(point: EntryPoint) -> bool:
    return point.dist is not None and point.dist.name == "fedtutor"


MODELS = Registry[ModelSpec]("model", "fedtutor.models")
STRATEGIES = Registry[type[Strategy]]("strategy", "fedtutor.strategies")


def spec_for(settings: RunSettings) -> ModelSpec:
    """The specification that reads a model which was trained with `settings`."""
    spec = MODELS[settings.model]
    return spec.legacy if spec.legacy and settings.model_version <= spec.legacy.version else spec


def strategy_for(settings: RunSettings) -> Strategy:
    return STRATEGIES[settings.strategy](settings)


def model_name(model: str | ModelSpec | type) -> str:
    """The name by which settings refer to `model`. A class or a specification is registered
    first."""
    if isinstance(model, type):
        model = _spec_of(model)
    if isinstance(model, ModelSpec):
        MODELS.register(model.name, model)
        return model.name
    return model


def strategy_name(strategy: str | type[Strategy]) -> str:
    if not isinstance(strategy, type):
        return strategy
    name = next((n for n in STRATEGIES.names if STRATEGIES[n] is strategy), strategy.__name__)
    STRATEGIES.register(name, strategy)
    return name


def _spec_of(kind: type) -> ModelSpec:
    """A subclass of a known model takes on its options and defaults, under the class's own name."""
    known = {MODELS[name].implementation: MODELS[name] for name in MODELS.names}
    for base in kind.__mro__:
        if spec := known.get(base) or known.get(f"{base.__module__}:{base.__qualname__}"):
            if base is kind:
                return spec
            name, table = kind.__name__, spec.options_table
            return replace(spec, name=name, implementation=kind, table=table, stack=None)
    return ModelSpec(name=kind.__name__, implementation=kind)
