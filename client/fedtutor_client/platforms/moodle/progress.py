"""How far a Moodle has been read. It is kept in the journal, so it is lost with the answers."""

from datetime import UTC, datetime

from pydantic import BaseModel

from fedtutor_client.answers.journal import Journal
from fedtutor_client.platforms.registry import Moodle
from fedtutor_client.tutoring.types import counted


class QuizProgress(BaseModel):
    listed_at: int = 0
    """When Moodle last listed its changed sittings, by Moodle's clock."""
    asked_at: int = 0
    """The same for asking the learners whom that list leaves out, one by one."""
    name: str = ""
    """As it was at the first sitting. Its questions' ids rest on it."""
    topic: str = ""
    """What teachers see it as."""


class Progress(BaseModel):
    quizzes: dict[int, QuizProgress] = {}
    turn: int = 0
    """How many of the learners and quizzes that Moodle does not list have been asked in turn."""
    read_until: int = 0
    trouble: str = ""
    """What the last pass had to leave out."""
    languages: set[str] = set()
    """Of its CodeRunner questions."""

    @classmethod
    def of(cls, journal: Journal, moodle: Moodle) -> "Progress":
        return cls.model_validate_json(journal.cursor(moodle.address) or "{}")


def summary(journal: Journal, moodle: Moodle) -> tuple[str, str]:
    """How far it is read, and any trouble."""
    progress, states = Progress.of(journal, moodle), journal.sitting_counts(moodle.address)
    until = datetime.fromtimestamp(progress.read_until, UTC)
    said = [
        f"read up to {until:%Y-%m-%d %H:%M} UTC" if progress.read_until else "not read through yet"
    ]
    said.append(counted(states.get("read", 0), "sitting"))
    words = {"due": "to read", "unfinished": "unfinished", "not enrolled": "by people not enrolled"}
    said += [f"{states[state]:,} {text}" for state, text in words.items() if state in states]
    unreadable = states.get("unreadable", 0)
    failed = f"Moodle fails to show {counted(unreadable, 'sitting')}; the server's log says which."
    return ", ".join(said), progress.trouble or failed * bool(unreadable)
