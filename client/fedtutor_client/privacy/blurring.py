"""The noise that hides one answer in a sum of counts or scores. Every school adds a part of it.

It is drawn from the school's secret, so the same numbers always get the same noise, and repeating
a run shows nothing new. Half of its variance is tied to the row alone and never changes, which
limits what many runs can average away. The other half is drawn anew whenever any school's part of
the row changes, so that the change cannot be had by subtraction.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fedtutor_common.aggregation import noise, scores
from fedtutor_common.aggregation.noise import Sharing
from fedtutor_common.aggregation.scores import TallyNoise
from fedtutor_common.aggregation.statistics import ANSWER_NOISE, Table
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.messages import Census, Count, Setup, Task, Train, Validate

STAMP_RANGE = 2**24
"""With fixed point's 24 bits after the point, two stamps are equal once in 2**48."""


class Blur:
    """The noise of one site on one sum."""

    def __init__(self, secret: bytes, setup: Setup, sharing: Sharing, share: float) -> None:
        """`share` is the part of the noise's variance that this site adds."""
        self._secret, self._setup, self._scale = secret, setup, math.sqrt(share)
        # The same draws at two scales could be told apart from the counts beneath them.
        self._sum = hashlib.sha256(repr((sorted(sharing.participants), share)).encode()).digest()

    def part(self, task: Task, exact: Arrays, tables: Mapping[str, Table]) -> Arrays:
        """What may be sent for `task`. For a census, `exact` has the counts."""
        match task:
            case Census():
                return {n: self._census(n, tables[n], exact[n]) for n in task.layout(self._setup)}
            case Count():
                return {n: self._table(n, tables[n], exact[n], task.stamps.get(n)) for n in exact}
            case Train(validates=False):
                return exact
            case Train() | Validate():
                each_round = TallyNoise.in_each_of(self._setup.settings.last_round)
                tally = self.tally("validation", exact["tally"], each_round)
                tally[-1] += scores.LEVEL_NOISE * self._whole("level", np.empty(0), 1)[0]
                return exact | {"tally": tally}
            case _:
                return {name: self._score(task.kind, name, array) for name, array in exact.items()}

    def tally(self, name: str, exact: Array, kind: TallyNoise) -> Array:
        return kind.added_to(exact, self._whole(name, exact, scores.DRAWS))

    def _score(self, task: str, name: str, exact: Array) -> Array:
        if name in ("tally", "earlier_tally", "first_attempts"):
            return self.tally(f"{task} {name}", exact, TallyNoise.at_the_end())
        draws = self._whole(name, exact, exact.size).reshape(exact.shape)
        if name == "programs":  # Few schools may have any, so each that has adds all the noise.
            return exact + bool(exact.any()) * scores.PROGRAM_NOISE * draws / self._scale
        spreads = {**scores.GAP_NOISE, "groups": scores.GROUP_NOISE, "objecting": 0}
        noised: Array = exact + spreads[name] * draws
        return noised

    def _census(self, name: str, table: Table, exact: Array) -> Array:
        students, rows = exact[:, table.student_column], self._rows(name, table)
        versions = [self._edition + count.tobytes() for count in students.astype(np.float64)]
        draws = self._draws([b"census " + row for row in rows], versions, 1)[:, 0]
        labels = [b"stamp " + row + _bytes(own) for row, own in zip(rows, exact, strict=True)]
        stamps = 1 + STAMP_RANGE * noise.keyed_uniform(self._secret, labels, 1)[:, 0]
        return np.column_stack([students + ANSWER_NOISE * draws, stamps])

    def _table(self, name: str, table: Table, exact: Array, stamps: Array | None) -> Array:
        values = exact.reshape(len(exact) if exact.ndim > 1 else 1, -1)
        if stamps is not None and len(stamps) != len(values):
            raise SiteError(Fault.BAD_MESSAGE)
        kept = np.arange(len(values)) if stamps is None else np.flatnonzero(stamps)
        versions = [
            (self._edition if stamps is None else _bytes(stamps[row])) + _bytes(values[row])
            for row in kept
        ]
        blur, rows = table.blur, self._rows(name, table)
        width = len(blur) if isinstance(blur, np.ndarray) else values.shape[1]
        draws = ANSWER_NOISE * self._draws([rows[row] for row in kept], versions, width)
        noised = np.zeros(values.shape)
        noised[kept] = values[kept] + np.dot(draws, blur)
        return noised.reshape(exact.shape)

    def _whole(self, name: str, exact: Array, width: int) -> Array:
        """[width] draws for an array that is taken as one row."""
        draws: Array = self._draws([name.encode()], [self._edition + _bytes(exact)], width)[0]
        return draws

    def _draws(self, rows: Sequence[bytes], versions: Sequence[bytes], width: int) -> Array:
        """[rows, width], with this site's share of a variance of 1."""
        pairs = zip(rows, versions, strict=True)
        lasting = noise.keyed_gaussian(self._secret, (b"lasting " + row for row in rows), width)
        labels = (b"passing " + self._sum + row + b"\0" + version for row, version in pairs)
        passing = noise.keyed_gaussian(self._secret, labels, width)
        draws: Array = self._scale * (lasting + passing) / math.sqrt(2)
        return draws

    def _rows(self, name: str, table: Table) -> list[bytes]:
        """A label for each. A skill's or a problem's stays the same when the catalogue grows."""
        catalogue = self._setup.catalogue
        rows: Iterable[object] = range(table.shape[0] if table.shape else 1)
        if table.by:
            rows = ["", *(catalogue.skills if table.by == "skill" else catalogue.problems)]
        return [f"{name}\0{row}\0".encode() for row in rows]

    @property
    def _edition(self) -> bytes:
        return (self._setup.edition or "").encode()


def _bytes(values: Array) -> bytes:
    return np.asarray(values, np.float64).tobytes()
