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

from fedtutor_client.code.programs import ParsedPrograms

MAX_COMPARED_TOKENS = 2_000
"""Only this many tokens at the start of a program are compared, which bounds the cost."""
MAX_COMPARED_PROGRAMS = 100
"""A program is compared with at most this many working programs, which bounds the cost."""

edit_distance = Levenshtein.distance


def token_strings(programs: ParsedPrograms) -> list[str]:
    """Return each program as a string with one character for each token.

    The string is empty for a program that could not be parsed.
    """
    tokens = programs.tokens()
    text = tokens.values.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    spans = zip(
        tokens.starts.tolist(), tokens.lengths.clip(max=MAX_COMPARED_TOKENS).tolist(), strict=True
    )
    return [text[start : start + length] for start, length in spans]


class WorkingPrograms:
    """The working programs of one problem, each in the form that `token_strings` returns.

    The order in which they are added does not affect any result.
    """

    def __init__(self) -> None:
        self._submissions = Counter[str]()
        self._by_hash: list[str] = []

    def __len__(self) -> int:
        """Return the number of distinct programs."""
        return len(self._by_hash)

    def add(self, program: str, sign: int = 1) -> None:
        """Add one submission of `program`, or remove one if `sign` is -1."""
        if program not in self._submissions:
            insort(self._by_hash, program, key=_hashed)
        self._submissions[program] += sign
        if not self._submissions[program]:
            del self._submissions[program]
            del self._by_hash[bisect_left(self._by_hash, _hashed(program), key=_hashed)]

    def distance(self, program: str, own: Mapping[str, int]) -> float:
        """Return the edit distance to the nearest working program, or NaN if there is none.

        If there are many working programs, only the sample with the smallest hashes is searched.

        Args:
            program: A string from `token_strings`.
            own: How often the program's author submitted each working program. Those submissions
                are ignored.
        """
        if self._submissions[program] > own.get(program, 0):
            return 0
        left_out = {each for each, times in own.items() if self._submissions[each] <= times}
        others = self._by_hash[: MAX_COMPARED_PROGRAMS + len(left_out)]
        if left_out:
            others = list(
                islice((each for each in others if each not in left_out), MAX_COMPARED_PROGRAMS)
            )
        nearest = process.extractOne(program, others, scorer=edit_distance)
        return nearest[1] if nearest else math.nan


def _hashed(program: str) -> tuple[int, str]:
    return zlib.crc32(program.encode(errors="surrogatepass")), program
