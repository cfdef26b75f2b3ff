"""Why a C program did not compile, where the export has no compiler message.

What a compiler refuses depends on how the course has set it up. So a coding habit, such as a `//`
comment, counts as a cause only if the school's programs that did compile, on any exercise, hardly
ever have it.
"""

from collections import Counter
from weakref import WeakKeyDictionary

from fedtutor_client.code.programs import read_listings
from fedtutor_client.tutoring.snapshot import Snapshot

FEWEST_COMPILED, MOST_COMPILED = 20, 400
MAX_SHARE_FOR_REFUSED_HABIT = 0.01
"""A habit still counts as refused if at most this share of the compiled programs have it, since
macros can make a program seem to have a habit."""

_allowed = WeakKeyDictionary[Snapshot, set[str] | None]()


def compile_failure_causes(snapshot: Snapshot, code: str) -> list[str]:
    """Return the habits in `code` that this school's compiler seems to refuse."""
    if snapshot.course.language != "c":
        return []
    if snapshot not in _allowed:
        table = snapshot.all_answers
        programs = [*dict.fromkeys(filter(None, table["code"][table["compiled"] == 1]))]
        sample = programs[:: len(programs) // MOST_COMPILED + 1]
        counts = Counter(habit for each in read_listings(sample, "c") for habit in each.habits)
        usual = {
            habit
            for habit, count in counts.items()
            if count > MAX_SHARE_FOR_REFUSED_HABIT * len(sample)
        }
        _allowed[snapshot] = usual if len(sample) >= FEWEST_COMPILED else None
    allowed = _allowed[snapshot]
    return [] if allowed is None else [habit for habit in habits(code) if habit not in allowed]


def habits(code: str) -> dict[str, int]:
    """Return each habit that a C program has, with the line, from 0, where it first occurs."""
    return next(read_listings([code], "c")).habits
