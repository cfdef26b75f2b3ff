"""On real records: does the advice foresee who will do badly, and are faulty questions flagged?

    python -m benchmarks.early_warning DATA [--only attention levels cuts flags]

DATA is a folder with `forget_se`, `dbe_kt22`, `oulad` and `assist2009`. Each set is cut at 40% of
its answers by time, or of each student's where it has no times, and a `School` is opened on the
earlier part. It has no model; `small_schools` measures what one adds.

One student is four to six points in the small sets, so `cuts` repeats the attention figure at each
twentieth of the term from 25% to 60%. `flags` gives each question a wrong key in turn, a twentieth
of them at a time.

The constants in `fedtutor_client.tutoring` were chosen on ASSISTments, `timss`, the programming
sets and `dbe_kt22`'s 2019 and 2022 cohorts. Of `forget_se`, `oulad` and the other two cohorts, the
first 40% of the answers were used. `small_schools` chose the flags' on the 2020 cohort.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings

CUT = 0.4
TOP = 0.15
CUTS = np.linspace(0.25, 0.6, 8)
TURNS = 20
FEWEST_STUDENTS = 20
SEEDS = 3
RANKS = {Level.STRUGGLING: 0, Level.MASTERED: 2}


def sets(folder: Path) -> Iterator[tuple[str, Attempts]]:
    yield "forget_se", read(folder / "forget_se/answers.csv.gz")
    for name, column, parts in (
        ("dbe_kt22", "cohort", ["2020", "2021"]),
        ("oulad", "term", ["2013B", "2013J", "2014B", "2014J"]),
    ):
        whole = read(folder / name / "answers.csv.gz", ReadOptions(columns={"class": column}))
        for part in parts:
            chosen = whole.where((whole.frame["class"] == part).to_numpy())
            if name == "oulad":  # A module is a class.
                chosen.frame["class"] = (
                    chosen.frame["skills"].groupby(chosen.frame["student"]).transform("first")
                )
            yield f"{name} {part}", chosen
    yield "assist2009", read(folder / "assist2009/corrected.csv.gz")


def is_early(frame: pd.DataFrame, cut: float = CUT) -> pd.Series:
    if "time" in frame:
        return frame["time"] <= frame["time"].quantile(cut)
    own = frame.groupby("student")["correct"]
    return own.cumcount() < cut * own.transform("size")


def residuals(frame: pd.DataFrame) -> pd.Series:
    return frame["correct"] - frame.groupby("problem")["correct"].transform("mean")


def foresight(name: str, frame: pd.DataFrame, school: School, cut: float = CUT) -> pd.DataFrame:
    """By rule: the share of its top 15% that ends in the bottom fifth later, and its AUC."""
    early = is_early(frame, cut)
    later = residuals(frame)[~early].groupby(frame["student"].astype(str))
    so_far = residuals(frame[early]).groupby(frame["student"].astype(str))
    fewest = 3 if name.startswith("oulad") else 10  # A module has only a few assignments.
    result = later.mean()[later.size() >= fewest]
    result = result[result.index.isin(so_far.size().index)]
    is_low, top = result <= result.quantile(0.2), round(TOP * len(result))
    risk = pd.Series({each.student: each.risk for each in school.attention()})[result.index]
    simple = -(so_far.sum() / (so_far.size() + 15))[result.index]
    found = {
        rule: (top, is_low[values.nlargest(top).index].mean(), roc_auc_score(is_low, values))
        for rule, values in (("risk", risk), ("simple rule", simple))
    }
    return pd.DataFrame(found, ["picked", "right", "auc"])


def in_words(found: pd.DataFrame) -> str:
    rules = (f"{rule} {each['right']:.1%} (AUC {each['auc']:.3f})" for rule, each in found.items())
    return f"top {found['risk']['picked']:.0f}: {', '.join(rules)}"


def attention(name: str, frame: pd.DataFrame, school: School) -> str:
    listed = np.mean([each.listed for each in school.attention()])
    return f"{in_words(foresight(name, frame, school))}; {listed:.0%} are listed"


def cuts(name: str, attempts: Attempts) -> str:
    found = []
    for cut in CUTS:
        with School(None, attempts.where(is_early(attempts.frame, cut).to_numpy())) as school:
            found.append(foresight(name, attempts.frame, school, cut))
    return in_words(sum(found) / len(found))


def three_in_a_row(outcomes: list[bool]) -> int:
    """2 for three in a row and at most one mistake since, 0 for two mistakes in three or more."""
    reached, streak, tries, mistakes = False, 0, 0, 0
    for right in outcomes:
        streak, tries, mistakes = (streak + 1) * right, tries + 1, mistakes + (not right)
        if streak >= 3:
            reached, tries, mistakes = True, 0, 0
    return 2 if reached and mistakes < 2 else 0 if tries >= 3 and mistakes >= 2 else 1


def later_answers(frame: pd.DataFrame, early: np.ndarray, school: School) -> pd.DataFrame:
    """Later first tries on a skill that the student had begun, with what was known of them then."""
    tagged = frame.assign(early=early, again=frame.duplicated(["student", "problem"]))
    tagged = tagged.assign(skill=tagged["skills"].astype("str").str.split(SKILL_SEPARATOR))
    tagged = tagged.explode("skill").astype({"student": "str"})
    past = tagged[tagged["early"]].groupby(["student", "skill"])["correct"].agg(list)
    known = pd.DataFrame(
        [
            (student, m.skill, RANKS.get(m.level, 1), m.chance, m.answers)
            for student in school.students()
            for m in school.overview(student)[0]
        ],
        columns=["student", "skill", "level", "chance", "answers"],
    ).join(past.map(three_in_a_row).rename("three in a row"), on=["student", "skill"])
    return tagged[~tagged["early"] & ~tagged["again"]].merge(known, on=["student", "skill"])


def levels(_: str, frame: pd.DataFrame, school: School) -> str:
    cases = later_answers(frame, is_early(frame).to_numpy(), school)
    if cases.empty:
        return "no skill has answers on both sides of the cut"
    rules = ("level", "three in a row", "chance")
    aucs = ", ".join(f"{r} {roc_auc_score(cases['correct'], cases[r]):.3f}" for r in rules)
    shares = " / ".join(f"{share:.0%}" for share in cases.groupby("level")["correct"].mean())
    return f"{len(cases):,} answers: {aucs}; right from struggling to mastered: {shares}"


def flagged(attempts: Attempts, model: ModelFile | None) -> set[str]:
    with School(model, attempts) as school:
        return {each.problem for each in school.questions() if each.flags}


def planted_keys(attempts: Attempts, model: ModelFile | None, seeds: int) -> pd.DataFrame:
    """A twentieth of the questions get a wrong key: the other of two choices, or one of three."""
    frame, found = attempts.frame, []
    students = frame.groupby("problem")["student"].nunique()
    problems = students.index[students >= FEWEST_STUDENTS].astype(str)
    for kind, share in ("two choices", 1), ("four choices", 1 / 3):
        rng = np.random.default_rng(0)
        orders = [rng.permutation(problems) for _ in range(seeds if len(problems) < 1000 else 1)]
        for wrong in (part for order in orders for part in np.array_split(order, TURNS)):
            marked = ~frame["correct"] & (rng.random(len(frame)) < share)
            correct = frame["correct"].mask(frame["problem"].isin(wrong), marked)
            miskeyed = frame.assign(correct=correct).drop(columns="score", errors="ignore")
            flags = flagged(replace(attempts, frame=miskeyed), model)
            columns = {"is_planted": problems.isin(wrong), "is_flagged": problems.isin(flags)}
            found.append(pd.DataFrame(columns).assign(kind=kind))
    return pd.concat(found)


def flags(attempts: Attempts) -> str:
    shares = (
        planted_keys(attempts, None, SEEDS).groupby(["kind", "is_planted"])["is_flagged"].mean()
    )
    kinds = shares.unstack().itertuples()
    return "; ".join(
        f"{kind}: {own:.1%} flagged, {rest:.1%} of others" for kind, rest, own in kinds
    )


def three_sites(attempts: Attempts) -> ModelFile:
    """The model that these students would train as three schools."""
    site = attempts.frame["student"].cat.codes.to_numpy() % 3
    sites = {f"site-{number}": attempts.where(site == number) for number in range(3)}
    return train(in_process(sites), load_settings()).model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=["attention", "levels", "cuts", "flags"])
    given = parser.parse_args()
    for name, attempts in sets(given.data):
        print(name)
        with School(None, attempts.where(is_early(attempts.frame).to_numpy())) as school:
            for measure in attention, levels:
                if measure.__name__ in given.only:
                    print(f"  {measure.__name__}: {measure(name, attempts.frame, school)}")
        if "cuts" in given.only:
            print(f"  cuts: {cuts(name, attempts)}")
        if "flags" in given.only and not name.startswith("oulad"):
            print(f"  flags: {flags(attempts)}")


if __name__ == "__main__":
    main()
