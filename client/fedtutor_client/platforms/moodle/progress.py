"""How far a Moodle site has been read.

This is kept in the journal so that, if the answers are lost, the site is read again.
"""

from datetime import UTC, datetime

from pydantic import BaseModel

from fedtutor_client.answers.journal import Journal
from fedtutor_client.platforms.registry import Moodle
from fedtutor_common.documents.phrases import count_of


class QuizProgress(BaseModel):
    listed_at: int = 0
    """When Moodle last listed the quiz's changed sittings, by Moodle's clock."""
    asked_at: int = 0
    """When the learners whom that list leaves out were last checked one by one, on that clock."""
    name: str = ""
    """The quiz's name when its first sitting was read. Its problem ids are derived from this."""
    topic: str = ""
    """The name that teachers see for the quiz."""


class Progress(BaseModel):
    quizzes: dict[int, QuizProgress] = {}
    turn: int = 0
    """The position in the round-robin check of the (learner, quiz) pairs that Moodle does not
    list."""
    read_until: int = 0
    trouble: str = ""
    """A message about what the last pass could not read, or a blank."""
    languages: set[str] = set()
    """The programming languages of the site's CodeRunner questions."""

    @classmethod
    def of(cls, journal: Journal, moodle: Moodle) -> "Progress":
        return cls.model_validate_json(journal.cursor(moodle.address) or "{}")


def summary(journal: Journal, moodle: Moodle) -> tuple[str, str]:
    """Return a line on how far the Moodle site has been read, and an error message or a blank."""
    progress, states = Progress.of(journal, moodle), journal.sitting_counts(moodle.address)
    until = datetime.fromtimestamp(progress.read_until, UTC)
    said = [
        f"read up to {until:%Y-%m-%d %H:%M} UTC" if progress.read_until else "not read through yet"
    ]
    said.append(count_of(states.get("read", 0), "sitting"))
    words = {"due": "to read", "unfinished": "unfinished", "not enrolled": "by people not enrolled"}
    said += [f"{states[state]:,} {text}" for state, text in words.items() if state in states]
    unreadable = states.get("unreadable", 0)
    failed = f"Moodle fails to show {count_of(unreadable, 'sitting')}; the server's log says which."
    return ", ".join(said), progress.trouble or failed * bool(unreadable)
