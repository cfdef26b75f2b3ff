"""How large an export may be. Each limit is checked before the work that it bounds."""

from fedtutor_common.errors import InputError

MAX_BYTES = 16 << 30
MAX_ROWS = 50_000_000
"""This also limits the marks in a wide table, and the cells in a workbook."""
MAX_FILES = 2_000_000
MAX_COLUMNS = 16_384
MAX_CELL_BYTES = 8 << 20
MAX_ID_LENGTH = 400
MAX_SKILLS_PER_ANSWER = 100
"""The most skills that one answer may have."""
MAX_TITLE_ROWS = 50
"""How many rows at the top of a sheet are searched for the header."""
MAX_HEADER_CHARACTERS = 1 << 20
MAX_EXPANSION = 200
"""The highest ratio of unpacked to packed size.

It applies only to data that unpacks to more than `EXPANSION_CHECK_FROM_BYTES`. Real exports stay
below 50.
"""
EXPANSION_CHECK_FROM_BYTES = 64 << 20


def require_safe_expansion(name: str, size: int, packed: int, remedy: str) -> None:
    """Raise an error if compressed data unpacks to too much.

    Args:
        name: The file's name, for the message.
        size: The unpacked size in bytes.
        packed: The compressed size in bytes.
        remedy: What the message tells the user to do.
    """
    if size > max(EXPANSION_CHECK_FROM_BYTES, MAX_EXPANSION * packed):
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
