"""The models that a school has received, and which of them its teachers see."""

import logging
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock

from fedtutor_client.folder import (
    MODEL_FILE,
    MODELS_FILE,
    MODELS_FOLDER,
    STATE_FOLDER,
    read_json_file,
)
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.schema import Schema

FORMAT = 1
MODELS_KEPT_AT_SCHOOL = 3
"""A school keeps this many models that it can roll back to, and this many of the others."""

ModelState = Literal[
    "candidate", "held back", "awaiting promotion", "in use", "replaced", "rolled back", "withdrawn"
]
PromotionTest = Callable[[ModelFile, ModelFile | None], tuple[bool, str]]
"""From a candidate and the model in use: whether the candidate is good enough, and why."""

log = logging.getLogger(__name__)


class KeptModel(Schema):
    run: str
    model: str
    trained_at: float | None
    received_at: float | None
    """None for a file that was found in the folder. Such a file is never deleted."""
    state: ModelState = "candidate"
    reason: str = "The federation has not sent its verdict yet."
    promoted_at: float = 0
    withdrawn: bool = False
    """The coordinator took it back. It stays so even if the school promotes it again."""

    @property
    def name(self) -> str:
        return run_name(self.run)


class _Index(Schema):
    format: int = FORMAT
    models: tuple[KeptModel, ...] = ()


class SchoolModels:
    """A received model is a candidate. Only promotion makes it `model.safetensors`, which is the
    file that the teacher's server follows. Several processes may use one folder at once.

    Args:
        folder: The site's folder.

    Example:
        >>> models = SchoolModels(Path("fedtutor-site"))  # doctest: +SKIP
        >>> [(each.name, each.state) for each in models.kept()]  # doctest: +SKIP
        [('11', 'in use'), ('12', 'held back')]
        >>> models.promote("12")  # doctest: +SKIP
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._in_use = folder, folder / MODEL_FILE
        self._lock = FileLock((folder / MODELS_FILE).with_suffix(".lock"))
        self._kept: dict[str, KeptModel] = {}

    def kept(self) -> list[KeptModel]:
        """Oldest first."""
        with self._open():
            return sorted(self._kept.values(), key=lambda each: (each.trained_at or 0, each.run))

    def find(self, run: str) -> KeptModel | None:
        """By the run's name or id."""
        return next((each for each in self.kept()[::-1] if run in (each.name, each.run)), None)

    def receive(self, model: ModelFile) -> None:
        """Keep it as a candidate. A model that has been judged already stays as it is."""
        with self._open():
            run = model.info.run
            if run not in self._kept or self._kept[run].state == "candidate":
                self._kept[run] = _entry(model.info, received_at=time.time())
                self._store()  # First, or after a crash the file would never be pruned.
                model.save(self._path(run))

    def judge(self, run: str, judge: PromotionTest, *, by_hand: bool = False) -> KeptModel:
        """Test a candidate, promote it if it passes, and return its record.

        A model that was held back in favour of another is tested again once that one is gone.

        Args:
            run: The id of the candidate's run.
            judge: The test.
            by_hand: If true, a model that passes only awaits promotion.
        """
        states = {each.run: each.state for each in self.kept()}
        before, has_one = states[run], "in use" in states.values()
        if before == "candidate" or (before == "held back" and not has_one):
            # Scoring takes a while, and an erasure must not have to wait for it.
            in_use = _readable(self._in_use) if has_one else None
            good, reason = judge(ModelFile.load(self._path(run)), in_use)
            with self._open():
                if self._kept[run].state == before and good and not by_hand:
                    self._install(run, reason)
                elif self._kept[run].state == before:
                    self._set(run, "awaiting promotion" if good else "held back", reason)
        return next(each for each in self.kept() if each.run == run)

    def promote(self, run: str | None = None) -> KeptModel:
        """Put a kept model to use, whatever was found of it. The default is the newest."""
        with self._open():
            found = self.find(run) if run else next(reversed(self.kept()), None)
            if found is None:
                what = f"model of run {run}" if run else "model yet"
                raise InputError(f"This school has no {what}; see `fedtutor site models`.")
            if found.state != "in use":
                self._install(found.run, "The school promoted it by hand.")
            return self._kept[found.run]

    def roll_back(self) -> KeptModel:
        """Go back to the model that was in use before this one, and return it."""
        with self._open():
            leaving, earlier = self._with_state("in use"), self._with_state("replaced")
            if not leaving or not earlier:
                raise InputError(
                    "There is no earlier model to go back to; see `fedtutor site models`."
                )
            self._set(leaving[0].run, "rolled back", "The school rolled it back.")
            self._install(earlier[0].run, f"The school rolled back from run {leaving[0].name}.")
            return self._kept[earlier[0].run]

    def withdraw(self, runs: Collection[str]) -> None:
        """The coordinator has taken these back. If one is in use, the one before it returns."""
        with self._open():
            new = [k for k in self._kept.values() if k.run in runs and not k.withdrawn]
            for each in new:
                self._set(each.run, "withdrawn", "The coordinator withdrew it.", withdrawn=True)
            if leaving := next((each for each in new if each.state == "in use"), None):
                if earlier := self._with_state("replaced"):
                    self._install(earlier[0].run, f"The coordinator withdrew run {leaving.name}.")
                else:
                    self._in_use.unlink()

    def rewrite(self, change: Callable[[ModelFile], ModelFile]) -> None:
        """For erasure: store what `change` makes of each model, and drop those runs' working state.

        A file that cannot be read raises `InputError`, once the others are done.
        """
        errors = []
        with self._lock:
            for path in [*self._files(), *filter(Path.exists, [self._in_use])]:
                try:
                    changed = change(stored := ModelFile.load(path))
                except InputError as error:
                    errors.append(error)
                    continue
                if changed is not stored:
                    changed.save(path)
                    shutil.rmtree(self._folder / STATE_FOLDER / stored.info.run, ignore_errors=True)
        if errors:
            raise errors[0]

    @contextmanager
    def _open(self) -> Iterator[None]:
        """Hold the lock, with `_kept` as the folder has it. Changes are stored at the end."""
        if self._lock.is_locked:
            yield
            return
        with self._lock:
            stored = read_json_file(self._folder / MODELS_FILE, _Index)
            self._kept = {e.run: e for e in stored.models if self._path(e.run).exists()}
            self._follow_the_files()
            yield
            self._prune()
            if tuple(self._kept.values()) != stored.models:
                self._store()

    def _store(self) -> None:
        index = _Index(models=tuple(self._kept.values()))
        write_atomically(self._folder / MODELS_FILE, index.model_dump_json(indent=1).encode())

    def _follow_the_files(self) -> None:
        """Release 0.1.0, a restore or a person may have left files that the index does not know."""
        in_use = _readable(self._in_use)
        if in_use and not self._path(in_use.info.run).exists():
            in_use.save(self._path(in_use.info.run))
        # Release 0.1.0 had no index, and put every model to use. Any other file is still to judge.
        origin = {"state": "replaced", "reason": "It came before models were judged."}
        origin = {} if (self._folder / MODELS_FILE).exists() else origin
        for path in self._files():
            found = None if path.stem in self._kept else _readable(path)
            if found and found.info.run == path.stem:
                self._kept[path.stem] = _entry(found.info, received_at=None).model_copy(
                    update=origin
                )
        for run, each in self._kept.items():
            if (each.state == "in use") != bool(in_use and in_use.info.run == run):
                state = "replaced" if each.state == "in use" else "in use"
                self._kept[run] = each.model_copy(update={"state": state})

    def _install(self, run: str, reason: str) -> None:
        write_atomically(self._in_use, self._path(run).read_bytes())
        for each in self._with_state("in use"):
            self._kept[each.run] = each.model_copy(update={"state": "replaced"})
        self._set(run, "in use", reason, promoted_at=time.time())

    def _set(self, run: str, state: ModelState, reason: str, **changes: object) -> None:
        changes |= {"state": state, "reason": reason}
        self._kept[run] = self._kept[run].model_copy(update=changes)
        level = logging.WARNING if state in ("held back", "withdrawn") else logging.INFO
        log.log(level, "The model of run %s is %s. %s", run_name(run), state, reason)

    def _prune(self) -> None:
        others = [k for k in self._kept.values() if k.state not in ("in use", "replaced")]
        others.sort(key=lambda each: each.received_at or 0, reverse=True)
        for each in (
            *self._with_state("replaced")[MODELS_KEPT_AT_SCHOOL:],
            *others[MODELS_KEPT_AT_SCHOOL:],
        ):
            if each.received_at is not None:
                self._path(self._kept.pop(each.run).run).unlink()

    def _with_state(self, state: ModelState) -> list[KeptModel]:
        """The one that was promoted last comes first."""
        found = [each for each in self._kept.values() if each.state == state]
        return sorted(found, key=lambda each: (each.promoted_at, each.run), reverse=True)

    def _files(self) -> list[Path]:
        return sorted((self._folder / MODELS_FOLDER).glob("*.safetensors"))

    def _path(self, run: str) -> Path:
        return self._folder / MODELS_FOLDER / f"{run}.safetensors"


def _entry(info: ModelInfo, *, received_at: float | None) -> KeptModel:
    return KeptModel(
        run=info.run, model=info.settings.model, trained_at=info.trained_at, received_at=received_at
    )


def _readable(path: Path) -> ModelFile | None:
    try:
        return ModelFile.load(path) if path.exists() else None
    except InputError as error:
        log.warning("%s", error)
        return None
