"""Removes erased students from every file that a site has derived from their records.

`Journal.erase` stops a student's answers from counting. `finish` then cleans the files. Another
process can block that work, so the journal records what is left, and a later call continues.
"""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fedtutor_client.answers.edit_log import EditLog
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.merging import without_students
from fedtutor_client.code import cache
from fedtutor_client.folder import CACHE_FOLDER, JOURNAL_FILE
from fedtutor_client.folder.upload_reading import remove_leftover_uploads
from fedtutor_client.training.stored_copies import rewrite_stored_copies
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.run_names import queued_at, run_name
from fedtutor_common.runtime import backups, files

ALIAS_PREFIX = "erased-"
ALIAS_LENGTH = len(ALIAS_PREFIX) + 32


class ErasureUnfinished(FedtutorError):
    """The student's answers no longer count, but a file may still hold some of their data.

    A running `site serve` or `site start` finishes the work, and so does erasing the student again.
    `known` is what `School.erase` would have returned.
    """

    def __init__(self, reason: str, *, known: bool) -> None:
        super().__init__(f"The erasure is not finished: {reason}")
        self.known = known


def finish_erasure(folder: Path) -> str | None:
    """Remove erased students' data from a site's folder.

    Returns the reason why that could not be completed, or None if it was.
    """
    if not (folder / JOURNAL_FILE).exists():
        return None
    try:
        with closing(Journal(folder)) as journal:
            return clean_erased_data(journal)
    except (sqlite3.Error, OSError, FedtutorError) as error:
        return f"{JOURNAL_FILE} cannot be used ({error})."


def clean_erased_data(journal: Journal, in_use: set[str] | None = None) -> str | None:
    """Do the same as `finish`, with a journal that is already open.

    Args:
        journal: The site's journal.
        in_use: All of the school's skills and problems, if the caller knows them.
    """
    if not (erasures := journal.position().erased):
        return None
    # Every call looks at the models, since a run that began before the erasure may have ended.
    obstacle = _try_to_clean("the models", partial(_clean_models, in_use), journal)
    obstacle = _try_to_clean("a backup's copies", _remove_copies, journal) or obstacle
    obstacle = _try_to_clean("the teachers' files", _clean_edits, journal) or obstacle
    if obstacle or not journal.is_clean("files"):
        other = _try_to_clean("the parse cache", _empty_cache, journal)
        obstacle = _try_to_clean("a model", _remove_drafts, journal) or obstacle or other
        journal.mark_clean("files", 0 if obstacle else erasures)
    # The journal has its own mark, because cleaning it rewrites the whole file.
    if not journal.is_clean("journal"):
        if other := _try_to_clean("the journal", Journal.scrub, journal):
            return other
        journal.mark_clean("journal", erasures)
    return obstacle


def is_finished(journal: Journal) -> bool:
    return journal.is_clean("files") and journal.is_clean("journal")


def _try_to_clean(
    place: str, clean_place: Callable[[Journal], bool], journal: Journal
) -> str | None:
    """Call `clean_place`. Returns why `place` could not be cleaned, or None if it was."""
    try:
        return None if clean_place(journal) else f"another process is using {place}."
    except (sqlite3.Error, OSError, ValueError, FedtutorError) as error:
        return f"{place} cannot be cleaned ({str(error).rstrip('.')})."


def erased_catalogue_ids(journal: Journal, catalogue: Catalogue, orphans: set[str]) -> set[str]:
    """Return a model's skill and problem ids that only erased students had, and their aliases.

    An id that a curriculum links to other skills was written by a person, so it is not hidden.

    Args:
        journal: The site's journal, which has the hashes of erased students' skills and problems.
        catalogue: The model's catalogue.
        orphans: Further ids that the caller knows only erased students had.
    """
    names = {*catalogue.skills, *catalogue.problems}
    hidden = journal.erased_names(names) | (orphans & names) | set(filter(_is_alias, names))
    if hidden:
        needs = {skill: entry.prerequisites for skill, entry in catalogue.skills.items()}
        for name, others in (*needs.items(), *catalogue.problems.items()):
            hidden.difference_update((name, *others) if others else ())
    return hidden


def restore_aliased_ids(stored: ModelFile, journal: Journal, in_use: set[str]) -> ModelFile:
    """Return the model with the real id in place of the alias of each id in `in_use`.

    Once another student uses a hidden skill or problem, what the model learned of it applies again.
    """
    catalogue = stored.info.catalogue
    if not any(map(_is_alias, (*catalogue.skills, *catalogue.problems))):
        return stored
    return _rename_in_catalogue(stored, {_alias(journal, name): name for name in in_use})


def _clean_model(stored: ModelFile, journal: Journal, in_use: set[str] | None) -> ModelFile:
    """Return the model without erased students' rows, and with aliases for ids that only they had.

    The same object is returned if there is nothing to change.
    """
    catalogue, run, unused = stored.info.catalogue, stored.info.run, set[str]()
    if in_use is not None and queued_at(run) and run_name(run) == run:
        # This model is from release 0.1.0, which did not record which ids only an erased student
        # had.
        unused = {*catalogue.skills, *catalogue.problems} - in_use
    hidden = erased_catalogue_ids(journal, catalogue, unused)
    if aliases := {name: _alias(journal, name) for name in hidden if not _is_alias(name)}:
        stored = _rename_in_catalogue(stored, aliases)
    students = stored.info.students
    if not (erased := journal.erased(students)):
        return stored
    from fedtutor_client.models.building import restore  # It imports torch, which takes seconds.

    kept, weights = np.array([student not in erased for student in students]), dict(stored.weights)
    for name in restore(stored).local:
        others = np.ones(len(weights[name]) - len(students), bool)  # Students' rows come last.
        weights[name] = weights[name][np.r_[others, kept]]
    remaining = tuple(student for student in students if student not in erased)
    info = stored.info.model_copy(update={"students": remaining})
    return replace(stored, info=info, weights=weights)


def _rename_in_catalogue(stored: ModelFile, names: Mapping[str, str]) -> ModelFile:
    """Rename skills and problems. Each keeps its position, and so its rows in the weights."""
    known = stored.info.catalogue
    names = {a: b for a, b in names.items() if b not in known.skills and b not in known.problems}
    catalogue = Catalogue(
        skills={names.get(s, s): Skill() if s in names else own for s, own in known.skills.items()},
        problems={names.get(p, p): skills for p, skills in known.problems.items()},
        questions={p: own for p, own in known.questions.items() if p not in names},
    )
    return replace(stored, info=stored.info.model_copy(update={"catalogue": catalogue}))


def _alias(journal: Journal, name: str) -> str:
    return ALIAS_PREFIX + journal.pseudonym(name, "alias")


def _is_alias(name: str) -> bool:
    return len(name) == ALIAS_LENGTH and name.startswith(ALIAS_PREFIX)


def _clean_models(in_use: set[str] | None, journal: Journal) -> bool:
    """Clean the stored models, and the copies of the export that runs use."""
    return journal.folder is None or rewrite_stored_copies(
        journal.folder,
        model=lambda stored: _clean_model(stored, journal, in_use),
        attempts=lambda table: without_students(table, journal.erased(table.ids("student"))),
    )


def _clean_edits(journal: Journal) -> bool:
    """Clean uploads, notes and class lists, and any upload that was being read during a crash."""
    if journal.folder is None:
        return True
    erasures = journal.position().erased
    with closing(EditLog(journal.folder)) as log:
        if log.remove_erased_students(journal.erased) or not journal.is_clean("edits"):
            is_clean = log.scrub()
            journal.mark_clean("edits", erasures if is_clean else 0)
    return journal.is_clean("edits") and remove_leftover_uploads(journal.folder)


def _remove_drafts(journal: Journal) -> bool:
    folder, names = journal.folder, (".*.safetensors.*", ".*.arrow.*")
    return folder is None or files.remove_old_drafts(p for n in names for p in folder.rglob(n))


def _remove_copies(journal: Journal) -> bool:
    return journal.folder is None or backups.remove_leftovers(journal.folder)


def _empty_cache(journal: Journal) -> bool:
    """Empty the whole parse cache.

    The cache does not record whose a program is, and the export may no longer have the student.
    """
    return cache.erase_all(journal.folder and journal.folder / CACHE_FOLDER)
