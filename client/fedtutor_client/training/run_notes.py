"""What a school remembers of its latest runs: whether it sat out, and why."""

from pathlib import Path

from fedtutor_client.folder import RUNS_FILE, read_json_file
from fedtutor_common.errors import Fault
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.schema import Schema

FORMAT = 1
KEPT_NOTES = 20


class RunNote(Schema):
    run: str
    digest: str | None = None
    """Of the answers that the school trained on."""
    sat_out: Fault | None = None
    detail: str = ""
    """What was found wrong. A school with a privacy budget takes part all the same."""


class _Notes(Schema):
    format: int = FORMAT
    notes: tuple[RunNote, ...] = ()


def read_notes(folder: Path) -> dict[str, RunNote]:
    """By run id, oldest first."""
    return {note.run: note for note in read_json_file(folder / RUNS_FILE, _Notes).notes}


def add_note(folder: Path, note: RunNote) -> RunNote:
    notes = tuple((read_notes(folder) | {note.run: note}).values())[-KEPT_NOTES:]
    write_atomically(folder / RUNS_FILE, _Notes(notes=notes).model_dump_json(indent=1).encode())
    return note
