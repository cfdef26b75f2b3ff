"""A trained model as one safetensors file: weights, summed statistics, settings and catalogue."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import (
    Arrays,
    Float32Vector,
    Float64Vector,
    Layout,
    flatten,
    size_of,
    unflatten,
)
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.run_names import RunId, queued_at, run_name
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import Schema
from fedtutor_common.settings.loading import from_format_1
from fedtutor_common.settings.run import RunSettings

FORMAT = 2


class ModelInfo(Schema):
    run: RunId
    round: int
    settings: RunSettings
    catalogue: Catalogue
    trained_at: float | None = None
    """When the run began to train, in seconds since 1970. None for a simulation."""
    answers_until: float | None = None
    """For a simulation's shared model, the time of the latest answer that it was given, or 0 if
    none had a time. A school that opens it on the same data does not count those answers twice."""
    site: str | None = None
    """Set in a school's own copy, which holds its local tensors and must stay at the school."""
    split: str | None = None
    """In a school's own copy, a digest of the fixed roles that its students had."""
    students: tuple[str, ...] = ()
    """In a school's own copy, the student of each row of its per-student tensors."""

    @property
    def name(self) -> str:
        """The run's name, as the coordinator's commands and dashboard show it, such as "12"."""
        return run_name(self.run)


@dataclass(frozen=True)
class ModelFile:
    info: ModelInfo
    weights: Arrays
    statistics: Arrays = field(default_factory=dict)

    def save(self, path: Path) -> None:
        groups = {"weights": self.weights, "statistics": self.statistics}
        tensors = {
            f"{group}/{name}": np.array(array, order="C")
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }
        metadata = {"fedtutor_format": str(FORMAT), "info": self.info.model_dump_json()}
        write_atomically(path, save(tensors, metadata), mode=0o600 if self.info.site else 0o644)

    @classmethod
    def load(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"There is no model file at {path}.")
        groups: dict[str, Arrays] = {"weights": {}, "statistics": {}}
        try:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() or {}
                require_format(path, version := int(metadata["fedtutor_format"]), FORMAT)
                for key in file.offset_keys():
                    group, name = key.split("/", 1)
                    groups[group][name] = file.get_tensor(key)
            info = json.loads(metadata["info"])
            if version == 1:
                info["settings"] = from_format_1(info["settings"])
                info["trained_at"] = queued_at(info["run"])
        except (SafetensorError, KeyError, ValueError):
            raise InputError(
                f"{path} is damaged or not a fedtutor model; export it again."
            ) from None
        return cls(ModelInfo.checked(info, str(path)), **groups)


class SharedModel(Schema):
    """A federation's model as it travels to a site. A school's own copy never travels."""

    info: ModelInfo
    weight_layout: Layout
    weights: Float32Vector
    statistics_layout: Layout
    statistics: Float64Vector

    @model_validator(mode="after")
    def _is_whole_and_shared(self) -> Self:
        sizes = size_of(self.weight_layout), size_of(self.statistics_layout)
        if sizes != (len(self.weights), len(self.statistics)):
            raise ValueError("the vectors do not fit their layouts")
        if self.info.site or self.info.students:
            raise ValueError("this is a school's own copy")
        return self

    @classmethod
    def of(cls, stored: ModelFile) -> Self:
        weights, statistics = (
            {name: array.shape for name, array in arrays.items()}
            for arrays in (stored.weights, stored.statistics)
        )
        return cls(
            info=stored.info,
            weight_layout=weights,
            weights=flatten(stored.weights, weights),
            statistics_layout=statistics,
            statistics=flatten(stored.statistics, statistics),
        )

    def unpacked(self) -> ModelFile:
        statistics = unflatten(self.statistics, self.statistics_layout)
        return ModelFile(self.info, unflatten(self.weights, self.weight_layout), statistics)
