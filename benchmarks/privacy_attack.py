"""How often one answer's outcome can be read from the summed counts, under the defaults.

    python -m benchmarks.privacy_attack DATA [--schools 3] [--students 300] [--json]

Real gates with the default policy, and a real coordinator. The attacker knows every other answer,
so it can work out the exact sums for both outcomes. It measures the noise's covariance and picks
the likelier one, which is the best test there is. Half of the targets are right and half wrong.
Beside the share of right guesses are the share to be expected over fresh noise, which is steadier,
and that for the easiest target. As a school, it first takes its own part of the noise away.
With two runs, it weighs both.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from fedtutor.simulation.training import in_process
from fedtutor_client.data.exports.reading import read
from fedtutor_client.estimation.federation import QUESTIONS, SKILLS
from fedtutor_common.protocol.messages import Count
from fedtutor_common.settings.loading import load_settings
from tests.support import gated

TARGETS = 400
NEWCOMERS = 30
"""Each stands for the one student by whom two runs differ. A row that several of them share has
the same noise as with one, so they are added together."""
TABLES = {SKILLS: "skill_index", QUESTIONS: "problem_index"}


@dataclass
class Run:
    setup: object
    noise: dict
    """By attacker and then by table: what it sees less the exact sum. NaN in a withheld row."""


def counted(link, name):
    """One run, as far as its counts."""
    sent, fixedpoint = [], sys.modules[gated.Gate.__module__].fixedpoint
    encode, remote = fixedpoint.encode, gated.Remote(link)
    setup, _ = gated.rounds.prepare(name, load_settings(), remote)
    fixedpoint.encode = lambda values: sent.append(values) or encode(values)
    try:
        gated.rounds.count(setup, remote)
    finally:
        fixedpoint.encode = encode
    sites, layout = link.online(), Count().layout(setup)
    parts = {s: gated.unflatten(v, layout) for s, v in zip(sites, sent[-len(sites) :], strict=True)}
    exact = {site: link.sites[site].contribute(setup, Count()).arrays for site in sites}

    def noise_of(sites, table):
        noise = sum(parts[site][table] - exact[site][table] for site in sites)
        return np.where(sum(part[table] for part in parts.values()).any(1)[:, None], noise, np.nan)

    others = {"coordinator": sites, "school": [site for site in sites if site != "b"]}
    return Run(setup, {who: {t: noise_of(s, t) for t in TABLES} for who, s in others.items()})


def effects(attempts, rows, setup):
    """For each of `rows`, how the tables would change if that answer had the other outcome."""

    def counts(table):
        split = gated.Split(fixed=dict.fromkeys(table.ids("student"), 0))
        return in_process({"a": table}, split).sites["a"].contribute(setup, Count()).arrays

    student = attempts.frame["student"].to_numpy()
    for row in rows:
        own = attempts.where(mine := student == student[row])
        flip = np.flatnonzero(mine) == row
        other = replace(own, frame=own.frame.assign(correct=own.frame["correct"] ^ flip))
        before, after = counts(own), counts(other)
        yield {table: after[table] - before[table] for table in TABLES}


def aligned(run, like, who):
    """The run's noise in the rows of another run's catalogue."""
    ours, theirs, tables = run.setup.catalogue, like.setup.catalogue, {}
    for table in TABLES:
        index, noise = getattr(ours, TABLES[table]), run.noise[who][table]
        rows = [0, *(index.get(name, -1) for name in getattr(theirs, TABLES[table]))]
        tables[table] = np.vstack([noise, np.full(noise.shape[1], np.nan)])[rows]
    return tables


def accuracy(views, changes):
    """`views` has, for each run, its noise and whether the targets are in it."""
    weighed = {}
    for table in TABLES:
        noises = [noise[table] for noise, _ in views]
        stacked = np.hstack(noises)
        repeated = np.isclose(noises[0], noises[-1]).all(1) & (len(views) > 1)
        kinds = np.column_stack([*(np.isnan(noise[:, 0]) for noise in noises), repeated])
        _, kind = np.unique(kinds, axis=0, return_inverse=True)
        precision, stacked = [], np.nan_to_num(stacked)
        for each in range(kind.max() + 1):
            alike = stacked[kind == each]
            seen = np.repeat(~kinds[kind == each][0, :-1], noises[0].shape[1])
            covariance = alike.T @ alike / len(alike)
            if len(alike) < 50:  # Too few to measure, so the runs are taken as independent.
                covariance = np.kron(np.eye(len(views)), _covariance(noises[0]))
            inverse = np.zeros_like(covariance)
            ridge = 1e-6 * np.eye(seen.sum())
            inverse[np.ix_(seen, seen)] = np.linalg.inv(covariance[np.ix_(seen, seen)] + ridge)
            precision.append(inverse)
        weighed[table] = stacked, np.array(precision)[kind]
    hits, chances = [], []
    for change in changes:
        evidence = distance = 0
        for table, (noise, precision) in weighed.items():
            rows = np.flatnonzero(change[table].any(1))
            moved = np.hstack([change[table][rows] * inside for _, inside in views])
            evidence += np.einsum("ri,rij,rj", moved, precision[rows], moved / 2 - noise[rows])
            distance += np.einsum("ri,rij,rj", moved, precision[rows], moved)
        hits.append((np.sign(evidence) + 1) / 2)
        chances.append(NormalDist().cdf(distance**0.5 / 2))
    return {"right": np.mean(hits), "expected": np.mean(chances), "worst": max(chances)}


def _covariance(noise):
    seen = noise[~np.isnan(noise[:, 0])]
    return seen.T @ seen / len(seen)


def targets(attempts, students, run, rng):
    """Answers of training students, on problems whose outcomes were summed."""
    frame, index = attempts.frame, run.setup.catalogue.problem_index
    summed = ~np.isnan(run.noise["coordinator"][QUESTIONS][:, 0])
    able = frame["problem"].map(lambda name: name in index and summed[index[name]]).astype(bool)
    training = np.array(students)[gated.Split().of_students(students) == 0]
    able &= frame["student"].isin(training)
    rows = (np.flatnonzero(able & (frame["correct"] == right)) for right in (False, True))
    return np.concatenate([rng.choice(each, TARGETS // 2) for each in rows])


def attacks(attempts, schools, size, folder):
    rng = np.random.default_rng(0)
    students = rng.permutation(attempts.ids("student")).tolist()
    names = "abcdefghijklmnopqrstuvwxyz"[: schools + 1]
    of = {name: students[n * size : (n + 1) * size] for n, name in enumerate(names)}
    newcomers = students[-NEWCOMERS:]

    def table(chosen):
        return attempts.where(attempts.frame["student"].isin(chosen).to_numpy())

    link = gated.MemoryLink(folder, {name: table(chosen) for name, chosen in of.items()})
    for name in names:
        (folder / name / "policy.toml").write_text("")
    larger = counted(link, "with-a-school")
    link.offline = {names[-1]}
    usual, again = counted(link, "usual"), counted(link, "again")
    link.data["a"] = table(of["a"] + newcomers)
    later = counted(link, "with-students")
    cases = {
        "one run": (of["a"], [(usual, True)]),
        "the same run twice": (of["a"], [(usual, True), (again, True)]),
        "a new student, who is the target": (newcomers, [(later, True), (usual, False)]),
        "a new student, and the target in both": (of["a"], [(later, True), (usual, True)]),
        "a new school, with the target": (of[names[-1]], [(larger, True), (usual, False)]),
        "a new school, and the target in both": (of["a"], [(larger, True), (usual, True)]),
    }
    for case, (chosen, runs) in cases.items():
        first = runs[0][0]
        changes = list(effects(attempts, targets(attempts, chosen, first, rng), first.setup))
        yield (
            case,
            {
                who: accuracy([(aligned(run, first, who), has) for run, has in runs], changes)
                for who in first.noise
            },
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--schools", type=int, default=3)
    parser.add_argument("--students", type=int, default=300, help="At each school.")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = dict(attacks(read(given.data), given.schools, given.students, Path(folder)))
    if given.json:
        print(json.dumps(found, indent=2))
        return
    print(f"{'':40}{'The coordinator':26}A school")
    print(f"{'The attacker has':38}" + "  right  expected    worst" * 2)
    for case, attackers in found.items():
        cells = ("{right:7.1%}{expected:10.1%}{worst:9.1%}".format(**a) for a in attackers.values())
        print(f"{case:38}{''.join(cells)}")
    print(f"Each share of right guesses is of {TARGETS}, give or take {0.46 / TARGETS**0.5:.1%}.")


if __name__ == "__main__":
    main()
