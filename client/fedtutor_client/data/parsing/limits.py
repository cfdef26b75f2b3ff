"""How large an export may be. Each limit is checked before the work that it bounds."""

from fedtutor_common.errors import InputError

MAX_BYTES = 16 << 30
MAX_ROWS = 50_000_000
"""Also of the marks in a wide table, and of the cells in a workbook."""
MAX_FILES = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELL_BYTES = 8 << 20
MAX_ID_LENGTH = 400
MAX_SKILLS = 100
"""Of one answer."""
MAX_TITLE_ROWS = 50
MAX_HEADER_CHARACTERS = 1 << 20
MAX_EXPANSION = 200
"""Of packed data, once it is past `SMALL_BYTES`. Real exports stay below 50."""
SMALL_BYTES = 64 << 20


def require_ratio(name: str, size: int, packed: int, remedy: str) -> None:
    if size > max(SMALL_BYTES, MAX_EXPANSION * packed):
        raise InputError(f"{name} unpacks to over {MAX_EXPANSION} times its size; {remedy}.")
    require_size(name, size)


def require_size(name: str, size: int, most: int = MAX_BYTES) -> None:
    if size > most:
        raise InputError(f"{name} holds over {most >> 30} GiB; export a shorter period.")


def require_count(name: str, count: int, most: int = MAX_ROWS, what: str = "rows") -> None:
    if count > most:
        raise InputError(f"{name} has over {most:,} {what}; export a shorter period.")


def require_columns(name: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{name} has over {MAX_COLUMNS:,} columns; export fewer questions.")
