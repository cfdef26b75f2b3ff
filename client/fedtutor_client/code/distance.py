"""How far a program is from a working one: the fewest tokens to add, remove or change.

Tokens are normalised, so names, strings, comments and spacing do not count.
"""

import math
import zlib
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from fedtutor_client.code.programs import Programs

MOST_TOKENS = 2_000
MOST_COMPARED = 100
"""A program's first `MOST_TOKENS` are compared with this many others, which bounds its cost."""

edit_distance = Levenshtein.distance


def token_strings(programs: Programs) -> list[str]:
    """Each program with one character for each token. An unparsed one is empty."""
    tokens = programs.tokens()
    text = tokens.values.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    spans = zip(tokens.starts.tolist(), tokens.lengths.clip(max=MOST_TOKENS).tolist(), strict=True)
    return [text[start : start + length] for start, length in spans]


class WorkingPrograms:
    """Those of one problem, as `token_strings`. The order in which they came does not matter."""

    def __init__(self) -> None:
        self._submissions = Counter[str]()
        self._by_hash: list[str] = []

    def __len__(self) -> int:
        """The distinct programs."""
        return len(self._by_hash)

    def add(self, program: str, sign: int = 1) -> None:
        """Count one submission, or with a `sign` of -1 take it out."""
        if program not in self._submissions:
            insort(self._by_hash, program, key=_hashed)
        self._submissions[program] += sign
        if not self._submissions[program]:
            del self._submissions[program]
            del self._by_hash[bisect_left(self._by_hash, _hashed(program), key=_hashed)]

    def distance(self, program: str, own: Mapping[str, int]) -> float:
        """To the nearest of those with the least hashes, or NaN if there is none.

        Args:
            program: One of `token_strings`.
            own: How often its author submitted each working program. Those do not count.
        """
        if self._submissions[program] > own.get(program, 0):
            return 0
        left_out = {each for each, times in own.items() if self._submissions[each] <= times}
        others = self._by_hash[: MOST_COMPARED + len(left_out)]
        if left_out:
            others = list(islice((each for each in others if each not in left_out), MOST_COMPARED))
        nearest = process.extractOne(program, others, scorer=edit_distance)
        return nearest[1] if nearest else math.nan


def _hashed(program: str) -> tuple[int, str]:
    return zlib.crc32(program.encode(errors="surrogatepass")), program
