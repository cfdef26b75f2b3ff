"""What failing programs have that no working one has, or lack that they all have.

It explains a submission that its student never fixed, and one whose compiler message is unknown.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise

from fedtutor_client.code.listings import Token
from fedtutor_client.tutoring.programs.edits import VARIABLE

FEWEST_STUDENTS_WITH_CONTRAST = 3
FEWEST_WORKING = 8
BY_LUCK = 0.004
"""How seldom a harmless phrase may fall on the failing side alone. Many phrases are tried."""

Programs = Sequence[tuple[str, set[str]]]
"""Each one's student, and its phrases."""


def phrases(tokens: Sequence[Token]) -> set[str]:
    """Its tokens, their pairs within a statement, and how its loops begin. Variables are alike."""
    code = [VARIABLE if t.kind == "variable" else t.text for t in tokens if t.kind != "string"]
    found = {*code, *(f"{a} {b}" for a, b in pairwise(code) if a not in ";{}")}
    found |= {f"for ({c}" for a, c in zip(code, code[2:], strict=False) if a == "for"}
    return found | {f'"…{t.text}…"' for t in tokens if t.kind == "string" and t.text.strip("\"' ")}


def syntax(found: set[str]) -> set[str]:
    """Less the phrases with a number or a string, which seldom stop a program from compiling."""
    return {phrase for phrase in found if not re.search(r'"|\b\d', phrase)}


class Contrast:
    """`noun` is what one of the `working` programs is called in a sentence."""

    def __init__(self, failing: Programs, working: Programs, noun: str) -> None:
        self._has: dict[str, str] = {}
        self._lacks: dict[str, str] = {}
        sides = [len({student for student, _ in side}) for side in (failing, working)]
        if sides[1] < FEWEST_WORKING:
            return
        share = sides[0] / sum(sides)
        anywhere = set[str]().union(*(own for _, own in working))
        everywhere = anywhere.intersection(*(own for _, own in working))
        everywhere = {phrase for phrase in everywhere if " " not in phrase} - {*"(){}[];,_"}
        having, lacking = defaultdict(set), defaultdict(set)
        for student, own in failing:
            for phrase in own - anywhere:
                having[phrase].add(student)
            for phrase in everywhere - own:
                lacking[phrase].add(student)
        for titles, students, text in (
            (self._has, having, "Has {}, which no {} has"),
            (self._lacks, lacking, "Lacks {}, which every {} has"),
        ):
            telling = {
                phrase
                for phrase, who in students.items()
                if len(who) >= FEWEST_STUDENTS_WITH_CONTRAST and share ** len(who) <= BY_LUCK
            }
            # A pair says nothing more than a token of it that is telling by itself.
            for phrase in telling:
                if " " not in phrase or telling.isdisjoint(phrase.split(" ")):
                    titles[phrase] = text.format(_spelt(phrase), noun)

    def of(self, own: set[str]) -> list[str]:
        """A sentence for each telling phrase that a failing program has, or else that it lacks."""
        has = [title for phrase, title in self._has.items() if phrase in own]
        return has or [title for phrase, title in self._lacks.items() if phrase not in own]

    def line(self, title: str, tokens: Sequence[Token]) -> int | None:
        """The first that has the phrase which this sentence says that a program has."""
        wanted = {phrase for phrase, own in self._has.items() if title.endswith(own)}
        lines = groupby(tokens if wanted else (), lambda token: token.line)
        return next((line for line, own in lines if wanted & phrases(list(own))), None)


def remedy(title: str) -> str:
    """The title of the edit that undoes what a sentence of `Contrast.of` says."""
    change = re.sub(r"\bLacks (.*), which .*", r"Fixed by adding \1", title)
    return re.sub(r"\bHas (.*), which .*", r"Fixed by removing \1", change)


def _spelt(phrase: str) -> str:
    in_string = re.fullmatch('"…(.*)…"', phrase)
    return f"`{in_string[1]}` in a string" if in_string else f"`{phrase}`"
