"""Who has stopped working, or has missed work that most of their class has done."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from fedtutor_client.tutoring.survey import Survey, course_order
from fedtutor_client.tutoring.types import day, listing, titled

DAY = 86_400
FEWEST_CLASSMATES = 4
STOPPED_DAYS = 7
DAYS_WORKED_SINCE = 2
"""Most of the class must have worked on this many days since, so one absence raises nothing."""
AWAY_DAYS = 21
"""What a student was stuck on longer ago than this is old news."""
BEHIND_SHARE = 0.7


class Pace:
    """Work counts as set once half of the class has begun it, so a holiday or a course that each
    takes at their own pace raises nothing. The sentences are by student number.

    Args:
        survey: Of the school.
        efforts, answers: The class's rows of its tables.
        size: The number of students in the class, with or without answers.
        name: Of a skill.
    """

    def __init__(
        self,
        survey: Survey,
        efforts: pd.DataFrame,
        answers: pd.DataFrame,
        size: int,
        name: Callable[[str], str],
    ) -> None:
        self.stopped: dict[int, str] = {}
        self.behind: dict[int, str] = {}
        self.missed: dict[int, float] = {}
        """The share of the set work that each has not done."""
        last = answers.groupby("student")["time"].max()
        self.away = last.index[last < last.max() - AWAY_DAYS * DAY]
        self.has_begun = size >= FEWEST_CLASSMATES and 2 * len(last) > size
        if not self.has_begun:
            return
        done, noun = _set_work(survey, efforts, size, name)
        done = done.reindex(last.index, fill_value=0.0)
        counts = efforts["student"].value_counts()
        usual_count, idle_before = counts.median(), _idle_before(answers, last, size)
        for student, shares in zip(done.index, done.to_numpy(), strict=True):
            missed = done.columns[shares == 0].tolist()
            share = shares.mean() if len(shares) else 1.0
            self.missed[student] = 1 - share
            gaps = (
                f"missed {len(missed)} of the {len(shares)} {noun}s that most of the class "
                f"has begun ({listing(missed)})"
            )
            is_behind = share < BEHIND_SHARE and counts[student] < usual_count
            has_less = share < 1 or counts[student] < BEHIND_SHARE * usual_count
            if last[student] < idle_before and has_less:
                since = f"Has not answered since {day(last[student])}"
                self.stopped[student] = (
                    f"{since}, and has {gaps}."
                    if missed
                    else f"{since}, while most of the class has gone on."
                )
            elif np.isnan(last[student]) and noun == "assignment" and _ends_early(shares):
                self.stopped[student] = f"Has {gaps}."
            elif is_behind and missed:
                self.behind[student] = f"Has {gaps}."
            elif is_behind:
                self.behind[student] = (
                    f"Has tried {counts[student]} questions, "
                    f"where half of the class has tried {usual_count:.0f} or more."
                )


def _set_work(
    survey: Survey, efforts: pd.DataFrame, size: int, name: Callable[[str], str]
) -> tuple[pd.DataFrame, str]:
    """[students, assignments or else skills] how much of each they have done, from 0 to 1.

    Half of the usual number of questions counts as all, since strong students often need fewer.
    """
    items, used = survey.work.items, pd.unique(efforts["item"]).tolist()
    by_title = any(items[item].assignment for item in used)
    titles = {
        item: _title(items[item].assignment)
        if by_title
        else next(map(name, survey.skills[item]), None)
        for item in used
    }
    unit, names = pd.factorize(efforts["item"].map(titles))
    met = efforts[["student", "place"]].assign(unit=unit)[unit >= 0]
    begun = met.groupby("unit")["student"].nunique()
    met = met[met["unit"].isin(begun.index[2 * begun > size])]
    counts = met.groupby(["student", "unit"]).size().unstack()
    counts = counts[course_order(met, list(names))]
    done = (counts / (counts.median() / 2)).clip(upper=1).fillna(0)
    return done.rename(columns=dict(enumerate(names))), "assignment" if by_title else "skill"


def _title(assignment: str | None) -> str | None:
    return assignment and titled("Assignment", assignment)


def _idle_before(answers: pd.DataFrame, last: "pd.Series[float]", size: int) -> float:
    """Most of the class has gone on working since this time. NaN if there is none."""
    days = answers[["student"]].assign(day=answers["time"] // DAY * DAY).dropna().drop_duplicates()
    earlier = days.sort_values("day").groupby("student")["day"].nth([-DAYS_WORKED_SINCE])
    if len(earlier) <= size // 2:
        return np.nan
    busy, latest = (np.sort(times.dropna())[-1 - size // 2] for times in (earlier, last))
    return float(min(busy, latest - STOPPED_DAYS * DAY))


def _ends_early(shares: np.ndarray) -> bool:
    return len(shares) > DAYS_WORKED_SINCE and not shares[-DAYS_WORKED_SINCE:].any()
