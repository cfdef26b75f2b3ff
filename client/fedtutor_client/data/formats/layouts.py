"""The formats that a sheet may have. To add one, write its module and name it in `PLATFORMS`.

A module has one function, `reader(sheet)`, which looks at the header alone. It returns None if the
sheet is not of its format. `gradescope` is a short wide example, and `kahoot` a long one.
"""

from importlib import import_module

from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.sheets import Sheet

PLATFORMS = "progsnap2 datashop canvas moodle forms gradescope blackboard brightspace kahoot"
PLATFORMS += " prairielearn zipgrade gradebooks"
_MODULES = [import_module(f"{__package__}.{name}") for name in PLATFORMS.split()]


def reader_of(sheet: Sheet, options: ReadOptions) -> plain.Reader | None:
    """None if the header is no platform's, and not that of a table with one answer to a row."""
    found = next(filter(None, (module.reader(sheet) for module in _MODULES)), None)
    return found or (plain.read if plain.has_answers(sheet, options) else None)
