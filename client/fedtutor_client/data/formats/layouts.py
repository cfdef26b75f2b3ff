"""The formats that a sheet may have. To add one, write its module and name it in `PLATFORMS`.

A format's module has the function `reader(sheet)`, which looks only at the header. It returns a
callable that reads the sheet, or None if the sheet has another format. `gradescope` is a short
example with a column for each question, and `kahoot` is one with a row for each answer.
"""

from importlib import import_module

from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.sheets import Sheet

PLATFORMS = "progsnap2 datashop canvas moodle forms gradescope blackboard brightspace kahoot"
PLATFORMS += " prairielearn zipgrade gradebooks"
_MODULES = [import_module(f"{__package__}.{name}") for name in PLATFORMS.split()]


def reader_of(sheet: Sheet, options: ReadOptions) -> plain.Reader | None:
    """Return the reader for the sheet's format.

    Returns None if the header matches neither a platform nor a table with one answer to a row.
    """
    found = next(filter(None, (module.reader(sheet) for module in _MODULES)), None)
    return found or (plain.read if plain.has_one_answer_per_row(sheet, options) else None)
