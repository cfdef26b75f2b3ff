"""Ids for students whom only one class knows.

A teacher's file may name anybody, and two classes may both number their students from 1. So a
student who is new to a class gets an id that no other class or source can have.
"""

import re
from collections.abc import Collection, Mapping

from fedtutor_client.data.split import stable_hash

_PREFIX = re.compile(r"class-[0-9a-f]{16}:")


def class_id(classroom: str, written: str) -> str:
    """For the student whom a file or list of `classroom` calls `written`."""
    return f"class-{stable_hash(classroom):016x}:{written.lower()}"


def is_class_id(id: str) -> bool:
    return bool(_PREFIX.match(id))


def as_written(id: str) -> str:
    """The id in lower case, without its class."""
    return (id.partition(":")[2] if is_class_id(id) else id).lower()


def is_personal(written: str) -> bool:
    """An address or a long number is one person's in any class. A name or a roll number is not."""
    return "@" in written or sum(map(str.isdigit, written)) >= (4 if written.isdigit() else 3)


def same_person(
    student: str, own_ids: Collection[str], names: Mapping[str, str], from_files: Collection[str]
) -> list[str]:
    """The other records that were written with one of the student's ids, and are surely theirs.

    Args:
        student: The id that was asked for.
        own_ids: All that are linked to it.
        names: Of all the school's records, by id. One may be blank.
        from_files: The ids that came with a class's file or list. Any other that is no roll number
            is from the school's export or a platform, and so is one person's.
    """
    written = {as_written(id) for id in own_ids}
    alike = [id for id in names if id not in own_ids and as_written(id) in written]
    alike = [id for id in alike if is_class_id(id) or is_class_id(student)]
    if student not in names and len(alike) == 1 and not is_class_id(student):
        return alike

    def name(id: str) -> str:
        return "" if names.get(id, "").lower() == as_written(id) else names.get(id, "")

    official = {id.lower() for id in (*own_ids, *alike) if not (id in from_files or id.isdigit())}
    return [
        id
        for id in alike
        if (is_personal(as_written(id)) or as_written(id) in official)
        and may_be_one_name(name(id), name(student))
    ]


def may_be_one_name(one: str | None, other: str | None) -> bool:
    """Whether one is missing, or has all of the other's words in some order."""
    first, second = (set(re.findall(r"\w\w+", (name or "").casefold())) for name in (one, other))
    return first <= second or second <= first
