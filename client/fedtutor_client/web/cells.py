"""The HTML for one student on one skill.

A large school's report needs this 150,000 times, for which a template is too slow. Every text that
a user gave is escaped here.
"""

from collections.abc import Iterable, Mapping
from html import escape

from markupsafe import Markup

from fedtutor_client.tutoring.phrases import percent
from fedtutor_client.tutoring.types import Level, Mastery

MARKS = {
    Level.MASTERED: "✓",
    Level.PRACTISING: "○",
    Level.STRUGGLING: "▼",
    Level.TOO_LITTLE_EVIDENCE: "?",
    Level.NOT_STARTED: "·",
}
STYLES = {level: level.replace(" ", "-") for level in Level}
BADGES = {
    level: f'<span class="level {STYLES[level]}"><span aria-hidden="true">{mark}</span> '
    f"{level.capitalize()}</span>"
    for level, mark in MARKS.items()
}
_NOT_STARTED = f'<td class="not-started" title="Not started">{MARKS[Level.NOT_STARTED]}</td>'


def grid_cells(masteries: Mapping[str, Mastery], skills: Iterable[str]) -> Markup:
    """Return the cells of one student's row in a class's grid.

    Args:
        masteries: The student's mastery of each skill that they have begun.
        skills: The grid's columns.
    """
    return Markup(
        "".join(_grid_cell(masteries[s]) if s in masteries else _NOT_STARTED for s in skills)
    )


def skill_rows(masteries: Iterable[Mastery], outcomes: Mapping[str, str]) -> Markup:
    """Return the rows of the table of skills on a student's page.

    Args:
        masteries: The student's mastery of each skill to show.
        outcomes: The student's `Trajectory.outcomes`.
    """
    return Markup("\n".join(_skill_row(each, outcomes[each.skill]) for each in masteries))


def _grid_cell(mastery: Mastery) -> str:
    level, title, figure = mastery.level, "Solved", ""
    if level == Level.TOO_LITTLE_EVIDENCE:
        marks = mastery.right if mastery.mark is None else round(mastery.mark * mastery.answers, 1)
        counts = (
            (mastery.solved, mastery.exercises) if mastery.exercises else (marks, mastery.answers)
        )
        title, figure = (
            f"{level.capitalize()}: {mastery.results_text}",
            f" {counts[0]:g}/{counts[1]}",
        )
    elif mastery.chance < 1:
        likely = f"likely from {percent(mastery.low)} to {percent(mastery.high)}"
        title = f"{level.capitalize()}: {mastery.results_text}; {likely}"
        figure = f" {percent(mastery.chance)}"
    return f'<td class="{STYLES[level]}" title="{title}">{MARKS[level]}{figure}</td>'


def _skill_row(mastery: Mastery, outcomes: str) -> str:
    level, chance = mastery.level, "Solved"
    if mastery.chance < 1:
        low, middle, high = percent(mastery.low), percent(mastery.chance), percent(mastery.high)
        figure = "?" if level == Level.TOO_LITTLE_EVIDENCE else f"{middle}%"
        chance = (
            f'<span class="chance">{figure} <svg class="meter {STYLES[level]}" viewBox="0 0 100 6" '
            f'preserveAspectRatio="none" aria-hidden="true"><rect x="{low}" width="{high - low}" '
            f'height="6" opacity="0.35"/><rect x="{middle * 97 // 100}" width="3" height="6"/>'
            f'</svg> <span class="quiet small">{low}&ndash;{high}</span></span>'
        )
    date = mastery.last_answered and f' <span class="quiet small">to {mastery.last_answered}</span>'
    return (
        f'<tr><th scope="row">{escape(mastery.name)}</th><td>{BADGES[level]}</td><td>{chance}</td>'
        f'<td>{mastery.results_text}{date or ""}</td><td class="answers">{outcomes}</td></tr>'
    )
