"""Reads and previews a teacher's uploaded file, using their replies to questions about it."""

import json
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fedtutor_client.answers.class_ids import id_without_class, is_class_scoped_id
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.clarification import Alternative, Clarification, Refusal
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.formats.plain import UnrecognisedLayout
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.folder.upload_reading import (
    checked_name,
    strip_folder_from_message,
    temporary_upload_folder,
)
from fedtutor_client.tutoring.classes.editor import ClassEditor
from fedtutor_client.tutoring.classes.student_matching import StudentIdMatches
from fedtutor_client.tutoring.classes.upload_matching import (
    MatchedUpload,
    MatchingChoices,
    match_upload,
    quiz_title_for_file,
)
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_common.errors import InputError

MOST_CLARIFICATIONS = 20
"""The most questions that the file reader may ask about one file."""
_BY_HAND = "by hand"
"""The key under which the columns and rows that a person named are remembered."""


class ClarificationReply(NamedTuple):
    """A question that the file reader asked, and the alternative that was chosen."""

    question: Clarification
    chosen: Alternative
    value: str = ""
    is_remembered: bool = False


@dataclass
class PendingUpload:
    """An uploaded file. It is held in memory until it is added to the class or dropped.

    Args:
        title: The name of its quiz, if a person gave one.
        options: The reading options that a person gave by hand. The `replies` override them.
        key_file: The name and content of a file of right answers.
        beside: By name, files that are read with it, such as Moodle's Responses report.
        recalls: Whether the author's replies about earlier files are used.
    """

    name: str
    content: bytes
    classroom: str
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    time: float = field(default_factory=time.time)
    title: str = ""
    destination: MatchingChoices = field(default_factory=MatchingChoices)
    options: ReadOptions = field(default_factory=ReadOptions)
    replies: list[ClarificationReply] = field(default_factory=list)
    key_file: tuple[str, bytes] | None = None
    beside: dict[str, bytes] = field(default_factory=dict)
    recalls: bool = True


@dataclass(frozen=True)
class Preview:
    """The result of reading an uploaded file. Either `placed` or `refusal` is set.

    A file that is refused as answers may still be a `class_list`.

    Args:
        read: The table as the file reader returned it.
        notes: What the file reader decided.
        class_list: By class, the names of its students by their ids.
    """

    file: PendingUpload
    title: str
    read: Attempts | None = None
    notes: tuple[str, ...] = ()
    placed: MatchedUpload | None = None
    refusal: InputError | None = None
    class_list: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def question(self) -> Clarification | None:
        return self.refusal.clarification if isinstance(self.refusal, Refusal) else None


def preview(editor: ClassEditor, file: PendingUpload, earlier: Preview | None = None) -> Preview:
    """Return what `file` would add to the editor's class. It stores nothing.

    Pass an `earlier` preview made with the same options, to avoid reading the file again.
    """
    title, folder = (
        file.title or quiz_title_for_file(editor, file.name),
        editor.school.store.journal.folder,
    )
    assert folder
    found = earlier if earlier and earlier.read and earlier.title == title else None
    try:
        if file.name.lower().endswith((".toml", ".xml")):
            raise InputError(
                "This has no marks. If it is a question bank or a curriculum, it is added on the "
                "School page."
            )
        if found is None:
            suffix = "".join(Path(file.name).suffixes[-2 if file.name.endswith(".gz") else -1 :])
            name = checked_name(title + suffix)
            key = {f"key {file.key_file[0]}": file.key_file[1]} if file.key_file else {}
            with temporary_upload_folder(folder, key | file.beside | {name: file.content}) as where:
                try:
                    path = where if file.beside else where / name
                    table = _read(editor, file, path, next((where / k for k in key), None))
                except UnrecognisedLayout as error:
                    if not (listed := _class_list(editor, where / name)):
                        raise
                    reason = InputError(strip_folder_from_message(str(error), where))
                    return Preview(file, title, refusal=reason, class_list=listed)
            found = Preview(
                file, title, table, tuple(strip_folder_from_message(n, where) for n in table.notes)
            )
        assert found.read
        placed = match_upload(editor, found.read, file.name, title, file.destination)
        return Preview(file, title, found.read, found.notes, placed)
    except InputError as error:
        return Preview(file, title, found.read if found else None, refusal=error)


def store_previewed_file(editor: ClassEditor, shown: Preview) -> Edit:
    """Store the file of a fresh preview, and remember the replies that it was read with."""
    if shown.placed is None:
        raise shown.refusal or InputError("The file could not be read.")
    edit, file = editor.store(shown.placed.edit, shown.placed.answers), shown.file
    replies = {
        _reply_digest(editor, each.question, each.chosen): each.value
        for each in file.replies
        if each.chosen.needs != "key_file"
    }
    # A row's label may be a student's name, so only the digest of a reply about it is kept.
    if by_hand := file.options.model_dump(mode="json", exclude_defaults=True, exclude={"rows"}):
        replies[_BY_HAND] = json.dumps(by_hand)
    editor.log.save_replies(editor.grant.name, replies)
    return edit


def add_class_list(editor: ClassEditor, students: dict[str, str], file: str = "") -> Edit:
    """Add students to the editor's class.

    Args:
        editor: The caller, and the class.
        students: The students' names, which may be blank, by id.
        file: The name of the file that listed them, if there was one.
    """
    places = StudentIdMatches(editor, students, is_list=True)
    if not places.ids:
        raise InputError(f"There is nobody to add. {' '.join(places.notes)}".strip())
    return editor.enrol(places.names, places.joined, file)


def without_command_line_advice(message: str) -> str:
    """Return a file reader's message without its advice on command-line options."""
    parts = [part for part in message.rstrip(".").split("; ") if not re.search(r"--\w|`fed", part)]
    text = "; ".join(parts or [re.sub(r"--(?=\w)", "", message.rstrip("."))])
    return f"{text}."


def _read(editor: ClassEditor, file: PendingUpload, path: Path, key_file: Path | None) -> Attempts:
    """Read the file. If the author has answered a question for an earlier file, reuse the reply."""
    memory = editor.log.saved_replies(editor.grant.name) if file.recalls else {}
    file.replies = [each for each in file.replies if not each.is_remembered]

    def options(replies: Iterable[ClarificationReply]) -> ReadOptions:
        given = file.options
        for each in replies:
            value = key_file if each.chosen.needs == "key_file" else each.value or None
            given = each.chosen.applied_to(given, value)
        return given

    while True:
        try:
            return read(path, options(file.replies))
        except Refusal as refusal:
            asked, used = refusal.clarification, [each.chosen for each in file.replies]
            offered = {_reply_digest(editor, asked, one): one for one in asked.alternatives}
            known = next((digest for digest in memory if digest in offered), None)
            if known and offered[known] not in used and len(used) < MOST_CLARIFICATIONS:
                reply = ClarificationReply(asked, offered[known], memory[known], is_remembered=True)
                if reply.chosen.needs != "max_score" or _max_score_fits(
                    path, options([*file.replies, reply])
                ):
                    file.replies.append(reply)
                    continue
            if _BY_HAND in memory and file.options == ReadOptions() and not asked.alternatives:
                by_hand = ReadOptions.model_validate_json(memory[_BY_HAND])
                if table := _try_to_read(path, by_hand):
                    file.options = by_hand
                    return table
            raise


def _try_to_read(path: Path, options: ReadOptions) -> Attempts | None:
    try:
        return read(path, options)
    except InputError:
        return None


def _max_score_fits(path: Path, options: ReadOptions) -> bool:
    """Return whether a remembered `max_score` suits this file.

    It does if the file's top mark is over half of `max_score`, and no higher than `max_score`.
    """
    assert isinstance(options.max_score, float)
    doubled = _try_to_read(path, options.model_copy(update={"max_score": 2 * options.max_score}))
    return doubled is not None and 0.25 < doubled.frame["score"].max() <= 0.5


def _reply_digest(editor: ClassEditor, question: Clarification, chosen: Alternative) -> str:
    """Return a key that is equal for the same choice among the same kinds of alternative, in any
    file."""
    kinds = sorted({name for each in question.alternatives for name in each.options})
    return editor.school.pseudonym(json.dumps(chosen.needs or [kinds, chosen.options]), "reply")


def _class_list(editor: ClassEditor, path: Path) -> dict[str, dict[str, str]]:
    """Read the file as a roster, and return names by id for each class. Empty if it is no roster.

    If the editor's class is in the file, the file's other classes are left out.
    """
    known = editor.members if editor.classroom else [*editor.school.students()]
    written = [id_without_class(id) if is_class_scoped_id(id) else id for id in known]
    frame = pd.DataFrame({"student": pd.array(written, "str"), "correct": True})
    try:
        lists = SchoolLists.read(Attempts(typed(frame)), roster=path)
    except InputError:
        return {}
    found: dict[str, dict[str, str]] = {}
    for student, name in lists.classes or [(student, "") for student in lists.names]:
        found.setdefault(name, {})[student] = lists.names.get(student, "")
    if not editor.classroom:
        return found
    own = [each for name, each in found.items() if name.casefold() == editor.classroom.casefold()]
    return {
        editor.classroom: {s: name for each in own or found.values() for s, name in each.items()}
    }
