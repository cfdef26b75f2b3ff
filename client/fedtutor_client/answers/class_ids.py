"""Ids for students who are known only from one class's file or list.

A teacher's file may contain any id, and two classes may both number their students from 1. So a
student who is new to a class gets an id that no other class or source can have.
"""

import re
from collections.abc import Collection, Mapping

from fedtutor_client.data.split import stable_hash

_PREFIX = re.compile(r"class-[0-9a-f]{16}:")


def class_scoped_id(classroom: str, written: str) -> str:
    """Return the id for the student who appears as `written` in a file or list of `classroom`."""
    return f"class-{stable_hash(classroom):016x}:{written.lower()}"


def is_class_scoped_id(id: str) -> bool:
    return bool(_PREFIX.match(id))


def id_without_class(id: str) -> str:
    """Return the id in lower case, without its class prefix."""
    return (id.partition(":")[2] if is_class_scoped_id(id) else id).lower()


def is_unique_across_classes(written: str) -> bool:
    """Whether an id means the same person in every class.

    An e-mail address or a long number does. A name or a roll number does not.
    """
    return "@" in written or sum(map(str.isdigit, written)) >= (4 if written.isdigit() else 3)


def other_records_of_student(
    student: str, own_ids: Collection[str], names: Mapping[str, str], from_files: Collection[str]
) -> list[str]:
    """Return the ids of other records that certainly belong to the student.

    Only records that were written with one of the student's ids are considered.

    Args:
        student: The student's id, as the caller gave it.
        own_ids: All the ids that are linked to `student`.
        names: The name on each of the school's student records, by id. A name may be blank.
        from_files: The ids that came from a class's file or list. Any other id, unless it is a roll
            number, comes from the school's export or a platform, and so identifies one person.
    """
    written = {id_without_class(id) for id in own_ids}
    alike = [id for id in names if id not in own_ids and id_without_class(id) in written]
    alike = [id for id in alike if is_class_scoped_id(id) or is_class_scoped_id(student)]
    if student not in names and len(alike) == 1 and not is_class_scoped_id(student):
        return alike

    def name(id: str) -> str:
        return "" if names.get(id, "").lower() == id_without_class(id) else names.get(id, "")

    official = {id.lower() for id in (*own_ids, *alike) if not (id in from_files or id.isdigit())}
    return [
        id
        for id in alike
        if (is_unique_across_classes(id_without_class(id)) or id_without_class(id) in official)
        and names_may_match(name(id), name(student))
    ]


def names_may_match(one: str | None, other: str | None) -> bool:
    """Whether two names may be the same person's.

    They may be if either is missing, or if one has all of the other's words, in any order.
    """
    first, second = (set(re.findall(r"\w\w+", (name or "").casefold())) for name in (one, other))
    return first <= second or second <= first
