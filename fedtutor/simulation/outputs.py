"""The folder that a simulation writes: its models, its students' roles and its predictions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.files import require_absent, write_atomically
from fedtutor_common.runtime.spreadsheet import to_csv

MODEL_FILE = "model.safetensors"
PREDICTIONS_FILE = "predictions.csv"
ROLES_FILE = "roles.parquet"
SITES_FOLDER = "sites"


def prepare_output_folder(folder: Path, *, force: bool) -> None:
    """Make `folder`, and refuse to replace results in it unless `force`. Call it before
    training."""
    if not force:
        require_absent(folder / name for name in (MODEL_FILE, PREDICTIONS_FILE, ROLES_FILE))
        require_absent((folder / SITES_FOLDER).glob("*.safetensors"))
    folder.mkdir(parents=True, exist_ok=True)


def save_models(folder: Path, trial: SimulatedTrial) -> Path:
    """The shared model, each site's own where it differs, and who was trained on."""
    data, split = trial.trained_on, trial.split
    trial.with_option_counts(trial.shared_model()).save(folder / MODEL_FILE)
    for name in trial.data:
        own, path = trial.own_model(name), _own_model(folder, name)
        if own and (trial.cut or _differs(own, trial.training.model)):
            trial.with_option_counts(own).save(path)
        else:
            path.unlink(missing_ok=True)  # An earlier simulation's must not pass for this one's.
    roles = [
        pd.DataFrame({"site": site, "student": ids, "role": split.of_students(ids)})
        for site, attempts in data.items()
        if (ids := attempts.ids("student"))
    ]
    write_atomically(folder / ROLES_FILE, pd.concat(roles).to_parquet(index=False))
    return folder / MODEL_FILE


def save_predictions(
    folder: Path, data: Mapping[str, Attempts], scored: Mapping[str, Predictions]
) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for site, made in scored.items():
            frame = data[site].frame.iloc[made.rows]
            problems = frame["problem"].tolist() if "problem" in frame else [None] * len(frame)
            for student, problem, correct, chance in zip(
                frame["student"], problems, made.labels.tolist(), made.chances.tolist(), strict=True
            ):
                name = problem.removeprefix(LOCAL_PREFIX) if isinstance(problem, str) else None
                yield site, student, name, int(correct), chance

    header = "site", "student", "problem", "correct", "chance"
    write_atomically(folder / PREDICTIONS_FILE, to_csv(header, rows()))


@dataclass(frozen=True)
class SimulationFolder:
    """The roles and the sites' own models that a simulation saved with its shared model."""

    folder: Path
    roles: dict[str, dict[str, Role]]
    """By site and student."""

    @classmethod
    def of_model(cls, model: Path) -> "SimulationFolder | None":
        path = model.with_name(ROLES_FILE)
        if model.name != MODEL_FILE or not path.is_file():
            return None
        roles = {
            str(site): dict(zip(rows["student"], map(Role, rows["role"]), strict=True))
            for site, rows in pd.read_parquet(path).groupby("site")
        }
        return cls(model.parent, roles)

    def own_model(self, site: str) -> ModelFile | None:
        path = _own_model(self.folder, site)
        return ModelFile.load(path) if site in self.roles and path.is_file() else None


def _differs(own: ModelFile, shared: ModelFile) -> bool:
    personal = bool(own.info.students) or own.info.settings.personalize != "none"
    return personal or own.info.catalogue != shared.info.catalogue


def _own_model(folder: Path, site: str) -> Path:
    return folder / SITES_FOLDER / f"{site}.safetensors"
