"""What a site keeps: its own tensors from round to round, and the model that a run ends with."""

import shutil
from pathlib import Path

from safetensors import safe_open
from safetensors.numpy import save

from fedtutor_client.folder import CACHE_FOLDER, STATE_FOLDER
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_common.protocol.arrays import Arrays
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.files import require_format, write_atomically

FORMAT = 1
_DIGEST_KEY = "roster"
"""Where format 1 keeps the digest of the site's students."""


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
        return self.folder / CACHE_FOLDER if self.folder else None

    def open_run(self, run: str, students_digest: str) -> None:
        """Load the run's saved state, unless it was saved for other students, whose rows differ."""
        if self._key == (run, students_digest):
            return
        self._key, self._states = (run, students_digest), {}
        for path in self._run_folder().glob("*.safetensors") if self.folder else ():
            with safe_open(path, "numpy") as file:
                metadata = file.metadata()
                require_format(path, int(metadata["fedtutor_format"]), FORMAT)
                if metadata[_DIGEST_KEY] == students_digest:
                    self._states[int(path.stem)] = {
                        n: file.get_tensor(n) for n in file.offset_keys()
                    }

    def state_after(self, round_number: int) -> Arrays:
        """The site's state after this round or, if it missed that, the last one that it trained
        in."""
        return self._states.get(self._latest(round_number), {})

    def save_state(self, round_number: int, state: Arrays, *, best_round: int) -> None:
        """Store this round's state. Only it, the one before and that of `best_round` are kept."""
        if not state:
            return
        needed = {self._latest(best_round), self._latest(round_number - 1), round_number}
        if self.folder:
            metadata = {"fedtutor_format": str(FORMAT), _DIGEST_KEY: self._key[1]}
            folder = self._run_folder()
            write_atomically(folder / f"{round_number}.safetensors", save(state, metadata))
            for path in folder.glob("*.safetensors"):
                if int(path.stem) not in needed:
                    path.unlink()
        self._states = {n: kept for n, kept in self._states.items() if n in needed}
        self._states[round_number] = state

    def save_model(self, model: ModelFile) -> None:
        """Store `model` as a candidate, which teachers do not see until the school promotes it."""
        self.model = model
        if self.folder:
            SchoolModels(self.folder).receive(model)

    def drop_other_runs(self, run: str) -> None:
        for state in (self.folder / STATE_FOLDER).glob("*") if self.folder else ():
            if state.name != run:
                shutil.rmtree(state)

    def _latest(self, round_number: int) -> int:
        return max((number for number in self._states if number <= round_number), default=0)

    def _run_folder(self) -> Path:
        assert self.folder
        return self.folder / STATE_FOLDER / self._key[0]
