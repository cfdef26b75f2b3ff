"""A trained model, kept up with one school's answers as they come."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from fedtutor_client.data.records import Questions, Records
from fedtutor_client.estimation.ledger_evidence import Refresh
from fedtutor_common.protocol.arrays import Array


class Tracker(ABC):
    """What `Model.tracker` returns. Write one for a model that learns from a whole school between
    runs. A model that follows each student alone needs only `observe` and `chances`.

    Example:
        >>> def next_chances(model, records, questions):
        ...     tracker = model.tracker()
        ...     tracker.add(records)
        ...     return tracker.chances(["4711"], questions, records.time[-1:])
    """

    @abstractmethod
    def add(self, records: Records) -> None:
        """Take in answers that come after their students' earlier ones, in the order of `turn`.

        The cost must not grow with the answers of other students.
        """

    @abstractmethod
    def forget(self, student: str) -> None:
        """Undo all that was added for the student."""

    @abstractmethod
    def chances(self, students: Sequence[str], questions: Questions, times: Array) -> Array:
        """[students, questions] the chance of success, were each the next at a student's time."""

    @abstractmethod
    def replay(self, records: Records, wanted: Array) -> Array:
        """Add a new tracker's first `records`. Returns the chance that it gave, just before each
        came, to the answers at which `wanted` is true."""

    def refresh(self, refresh: Refresh) -> None:  # noqa: B027
        """Take in a sync, if the model reads the other schools' evidence on questions."""

    def replay_with_syncs(
        self, records: Records, wanted: Array, syncs: Iterable[tuple[int, Refresh]]
    ) -> Array:
        """Like `replay`, with each of `syncs` taken in just before the answer of its turn."""
        return self.replay(records, wanted)
