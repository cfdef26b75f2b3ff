"""The interface for keeping a trained model up to date with a school's answers as they come."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_client.estimation.ledger_evidence import Refresh
from fedtutor_common.protocol.arrays import Array


class Tracker(ABC):
    """Keeps a model's predictions up to date with a school's answers. `Model.tracker` returns one.

    Write one for a model that learns from a whole school between runs. A model that tracks each
    student independently needs only `observe` and `chances`.

    Example:
        >>> def next_chances(model, records, questions):
        ...     tracker = model.tracker()
        ...     tracker.add(records)
        ...     return tracker.chances(["4711"], questions, records.time[-1:])
    """

    @abstractmethod
    def add(self, records: Records) -> None:
        """Add answers that come after their students' earlier ones, in the order of `records.turn`.

        The cost must not grow with the answers of other students.
        """

    @abstractmethod
    def forget(self, student: str) -> None:
        """Undo all that was added for the student."""

    @abstractmethod
    def chances(self, students: Sequence[str], questions: EncodedQuestions, times: Array) -> Array:
        """[students, questions] the chance of success on each question, if it came next.

        Args:
            students: The students' ids.
            questions: The questions to predict.
            times: [students] when each student would answer, in seconds since the epoch.
        """

    @abstractmethod
    def replay(self, records: Records, wanted: Array) -> Array:
        """Add `records` to a new tracker, and return the chance it gave just before each answer.

        Args:
            records: The first answers that this tracker is given.
            wanted: [records] true at the answers whose chances are returned.
        """

    def refresh(self, refresh: Refresh) -> None:  # noqa: B027
        """Apply the result of a sync, if the model reads other schools' evidence on questions."""

    def replay_with_syncs(
        self, records: Records, wanted: Array, syncs: Iterable[tuple[int, Refresh]]
    ) -> Array:
        """Like `replay`, but apply syncs along the way.

        Each of `syncs` is a turn and a `Refresh`, which is applied just before the answer that has
        that turn in `records.turn`.
        """
        return self.replay(records, wanted)
