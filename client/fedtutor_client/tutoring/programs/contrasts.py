"""Finds code that failing programs have and no working one has, or lack and all working ones have.

This explains a submission that its student never fixed, or whose compiler message is unknown.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise

from fedtutor_client.code.listings import Token
from fedtutor_client.tutoring.programs.edits import VARIABLE_PLACEHOLDER

FEWEST_STUDENTS_WITH_CONTRAST = 3
FEWEST_WORKING = 8
PHRASE_SIGNIFICANCE_LEVEL = 0.004
"""A phrase is reported only if the chance that a harmless phrase would occur only in failing
programs is at most this. The limit is low because many phrases are tested."""

ProgramPhrases = Sequence[tuple[str, set[str]]]
"""For each program, its student's id and its set of phrases."""


def phrases(tokens: Sequence[Token]) -> set[str]:
    """Return a program's phrases: its tokens, each pair of adjacent tokens within a statement, and
    the start of each `for` loop. All variables are replaced by the same placeholder."""
    code = [
        VARIABLE_PLACEHOLDER if t.kind == "variable" else t.text
        for t in tokens
        if t.kind != "string"
    ]
    found = {*code, *(f"{a} {b}" for a, b in pairwise(code) if a not in ";{}")}
    found |= {f"for ({c}" for a, c in zip(code, code[2:], strict=False) if a == "for"}
    return found | {f'"…{t.text}…"' for t in tokens if t.kind == "string" and t.text.strip("\"' ")}


def without_literals(found: set[str]) -> set[str]:
    """Return the phrases that contain no number or string, since numbers and strings seldom stop a
    program from compiling."""
    return {phrase for phrase in found if not re.search(r'"|\b\d', phrase)}


class DistinguishingPhrases:
    """The phrases that distinguish an exercise's failing programs from its working ones.

    Args:
        failing: The programs that failed.
        working: The programs that they are compared with.
        noun: What a sentence calls one of the `working` programs, such as "solution".
    """

    def __init__(self, failing: ProgramPhrases, working: ProgramPhrases, noun: str) -> None:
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
            distinguishing = {
                phrase
                for phrase, who in students.items()
                if len(who) >= FEWEST_STUDENTS_WITH_CONTRAST
                and share ** len(who) <= PHRASE_SIGNIFICANCE_LEVEL
            }
            # Leave out a pair if one of its tokens is already reported by itself.
            for phrase in distinguishing:
                if " " not in phrase or distinguishing.isdisjoint(phrase.split(" ")):
                    titles[phrase] = text.format(_display_text(phrase), noun)

    def describe_program(self, own: set[str]) -> list[str]:
        """Return a sentence for each distinguishing phrase that a failing program has or, if it has
        none, for each that it lacks. `own` is that program's set of phrases."""
        has = [title for phrase, title in self._has.items() if phrase in own]
        return has or [title for phrase, title in self._lacks.items() if phrase not in own]

    def line(self, title: str, tokens: Sequence[Token]) -> int | None:
        """Return the first line, from 0, that contains the phrase which `title` says a program has.

        Args:
            title: A text that ends with one of the sentences that this object returns.
            tokens: The program's tokens.
        """
        wanted = {phrase for phrase, own in self._has.items() if title.endswith(own)}
        lines = groupby(tokens if wanted else (), lambda token: token.line)
        return next((line for line, own in lines if wanted & phrases(list(own))), None)


def fix_title(title: str) -> str:
    """Turn a title such as "Lacks X, which ..." into the title of its fix, "Fixed by adding X"."""
    change = re.sub(r"\bLacks (.*), which .*", r"Fixed by adding \1", title)
    return re.sub(r"\bHas (.*), which .*", r"Fixed by removing \1", change)


def _display_text(phrase: str) -> str:
    in_string = re.fullmatch('"…(.*)…"', phrase)
    return f"`{in_string[1]}` in a string" if in_string else f"`{phrase}`"
