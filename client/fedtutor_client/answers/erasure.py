"""Erased students, taken out of everything that a site has derived from their records."""

import logging
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedtutor_client.code import cache
from fedtutor_client.folder import CACHE_FOLDER, MODEL_FILE, MODELS_FOLDER, STATE_FOLDER
from fedtutor_client.models.building import restore
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile


def forget_programs(folder: Path, *, but: Iterable[str] = ()) -> None:
    """The cache cannot say whose a program is, and the export may no longer have the student."""
    cache.keep_only(folder / CACHE_FOLDER, but)


def forget_in_models(folder: Path, is_erased: Callable[[str], bool]) -> None:
    """Drop their ids and rows from the school's own copies, and those runs' working state."""
    for path in [*folder.glob(f"{MODELS_FOLDER}/*.safetensors"), *folder.glob(MODEL_FILE)]:
        try:
            read, stored = path.stat().st_ino, ModelFile.load(path)
        except InputError as error:
            logging.getLogger(__name__).warning("Cannot look for erased students: %s", error)
            continue
        students = stored.info.students
        kept = np.array([not is_erased(student) for student in students], bool)
        if kept.all():
            continue
        weights = dict(stored.weights)
        for name in restore(stored).local:
            others = np.ones(len(weights[name]) - len(students), bool)  # Students' rows come last.
            weights[name] = weights[name][np.r_[others, kept]]
        remaining = tuple(student for student, keep in zip(students, kept, strict=True) if keep)
        info = stored.info.model_copy(update={"students": remaining})
        if path.stat().st_ino == read:  # Otherwise a newer model has arrived, and is next.
            replace(stored, info=info, weights=weights).save(path)
        shutil.rmtree(folder / STATE_FOLDER / info.run, ignore_errors=True)
