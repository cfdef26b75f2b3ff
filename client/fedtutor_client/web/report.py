"""The teacher's pages as a folder of files, to open without a server."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedtutor_client.tutoring.classroom import Classroom, as_csv
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.pages import STYLESHEET, Pages, page_count
from fedtutor_common.errors import InputError

INDEX = "index.html"
_OWN_FILES = ("class-[0-9]*.html", "class-[0-9]*.csv", "student-[0-9]*.html")


@dataclass(frozen=True)
class _Files:
    """Named by position, so that no id or name becomes part of a path."""

    rooms: dict[str, int]
    students: dict[tuple[str, str], int]

    def home(self) -> str:
        return INDEX

    def classroom(self, name: str, page: int = 1) -> str:
        return INDEX if len(self.rooms) == page == 1 else f"class-{self.rooms[name]}-{page}.html"

    def student(self, classroom: str, student: str) -> str:
        return f"student-{self.students[classroom, student]}.html"

    def csv(self, classroom: str) -> str:
        return f"class-{self.rooms[classroom]}.csv"

    def toggle_names(self) -> None:
        return None


def write(school: School, rooms: Sequence[Classroom], folder: Path, *, hide_names: bool) -> Path:
    """Returns the page to open. An earlier report goes first: it may show names now hidden."""
    if (folder / STYLESHEET.name).exists():
        for path in [path for pattern in _OWN_FILES for path in folder.glob(pattern)]:
            path.unlink()
    elif any(next(folder.glob(pattern), None) for pattern in (INDEX, *_OWN_FILES)):
        raise InputError(f"A report would overwrite other files in {folder}; choose another --out.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def save(name: str, content: str | bytes) -> None:
        (folder / name).touch(mode=0o600)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    places = [(room.name, member.student) for room in rooms for member in room.members]
    files = _Files(
        {room.name: number for number, room in enumerate(rooms, start=1)},
        {place: number for number, place in enumerate(places, start=1)},
    )
    pages = Pages(school, files, list(files.rooms), hide_names)
    save(STYLESHEET.name, STYLESHEET.read_bytes())
    save(INDEX, pages.home(rooms))
    for room in rooms:
        save(files.csv(room.name), as_csv(room, hide_names=hide_names))
        for page in range(1, page_count(room) + 1):
            save(files.classroom(room.name, page), pages.classroom(room, page))
        for member in room.members:
            content = pages.student(room.name, member.student, member.label)
            save(files.student(room.name, member.student), content)
    return folder / INDEX
