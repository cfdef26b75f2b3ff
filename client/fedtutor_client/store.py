"""What a site keeps: its own tensors from round to round, and the models that it has received."""

import shutil
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save

from fedtutor_common.arrays import Arrays
from fedtutor_common.files import require_format, write_atomically
from fedtutor_common.modelfile import ModelFile

FORMAT = 1


class SiteStore:
    """Without a folder, as in a simulation, nothing outlives the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.model: ModelFile | None = None
        """The model that was received last by this process."""
        self._key = ("", "")
        self._states: dict[int, Arrays] = {}

    @property
    def cache(self) -> Path | None:
        return self.folder / "cache" if self.folder else None

    def open_run(self, run: str, roster: str) -> None:
        """State saved for another `roster` is passed over: its per-student rows no longer fit."""
        if self._key == (run, roster):
            return
        self._key, self._states = (run, roster), {}
        for path in self._run_folder().glob("*.safetensors") if self.folder else ():
            with safe_open(path, "numpy") as file:
                metadata = file.metadata()
                require_format(path, int(metadata["fedtutor_format"]), FORMAT)
                if metadata["roster"] == roster:
                    self._states[int(path.stem)] = {
                        n: file.get_tensor(n) for n in file.offset_keys()
                    }

    def state_after(self, round_number: int) -> Arrays:
        """From the last round, up to this one, in which the site trained."""
        return self._states.get(self._latest(round_number), {})

    def save_state(self, round_number: int, state: Arrays, *, best_round: int) -> None:
        """Also keeps what a replay of this round needs, and the state of the best round so far."""
        if not state:
            return
        needed = {self._latest(best_round), self._latest(round_number - 1), round_number}
        if self.folder:
            metadata = {"fedtutor_format": str(FORMAT), "roster": self._key[1]}
            folder = self._run_folder()
            write_atomically(folder / f"{round_number}.safetensors", save(state, metadata))
            for path in folder.glob("*.safetensors"):
                if int(path.stem) not in needed:
                    path.unlink()
        self._states = {n: kept for n, kept in self._states.items() if n in needed}
        self._states[round_number] = state

    def save_model(self, model: ModelFile) -> None:
        """Under its run's id, and as `model.safetensors` unless a later run's model is there."""
        self.model = model
        if self.folder is None:
            return
        models = self.folder / "models"
        path = models / f"{model.info.run}.safetensors"
        model.save(path)
        if path == max(models.glob("*.safetensors")):  # Run ids sort by time.
            write_atomically(self.folder / "model.safetensors", path.read_bytes())
            for state in (self.folder / "state").glob("*"):
                if state.name < model.info.run:
                    shutil.rmtree(state)

    def _latest(self, round_number: int) -> int:
        return max((number for number in self._states if number <= round_number), default=0)

    def _run_folder(self) -> Path:
        assert self.folder
        return self.folder / "state" / self._key[0]
