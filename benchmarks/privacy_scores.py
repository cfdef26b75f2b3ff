"""What a whole run's scores and updates show of one answer, under the defaults.

    python -m benchmarks.privacy_scores DATA... [--students 300]

One export is cut into three schools of that many students. The attacker is the coordinator together
with one school. It knows every other answer, and each round's weights.

Scores: for a held-out answer, every tally is worked out for both outcomes. Their distance, in units
of the noise that is left without the school's part, gives the best test's chance of being right.

Updates: the attacker trains from each round's weights with both outcomes of a training answer, in
an order of its own. It weighs the real sum of updates along the difference, against other orders.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np

from fedtutor.simulation.protected import Protected
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.split import Role, Split
from fedtutor_common.aggregation import scores
from fedtutor_common.aggregation.scores import DRAWS, TallyNoise
from fedtutor_common.protocol.messages import Finish, Train, Validate
from fedtutor_common.protocol.metrics import TALLY_SIZE
from fedtutor_common.settings.loading import load_settings

SCORED_TARGETS, TRAINING_TARGETS, ORDERS = 30, 12, 6


class Recorded(Protected):
    """Keeps the set-up, and each round's task."""

    def add_up(self, sites, setup, task, *, quorum):
        self.setup = setup
        if isinstance(task, Train):
            self.tasks = [*getattr(self, "tasks", []), task]
        return super().add_up(sites, setup, task, quorum=quorum)


def flipped(attempts, row):
    frame = attempts.frame
    return replace(attempts, frame=frame.assign(correct=frame["correct"] ^ (frame.index == row)))


def rows_of(attempts, role, count, rng):
    roles = Split().of_students(attempts.ids("student"))[attempts.frame["student"].cat.codes]
    return rng.choice(np.flatnonzero(roles == role), count)


def in_noise_units(change, noise):
    """[DRAWS] the draws that would have moved a tally as far."""
    units = np.array([noise.added_to(np.zeros(TALLY_SIZE), draw) for draw in np.eye(DRAWS)])
    return np.linalg.lstsq(units.T, np.transpose(change), rcond=1e-9)[0].T


def distance(changes, level, looks):
    """Squared, for [rounds] changes in units of the noise, in the runs for which `looks` is 1."""
    rounds = len(changes)
    each_run = (np.eye(rounds) + level**2) / 2
    covariance = np.kron(np.eye(len(looks)), each_run) + (1 + level**2) / 2
    moved = np.kron(looks, changes)
    return moved @ np.linalg.solve(covariance, moved)


def from_scores(attempts, role, run, looks_of, rng):
    """For each way to look, each target's chance of being read."""
    setup, each_round = run.setup, TallyNoise.in_each_of(run.setup.settings.last_round)
    levels = np.r_[np.zeros(DRAWS - 1), scores.LEVEL_NOISE / each_round.loss_spread]
    chances = []
    for row in rows_of(attempts, role, SCORED_TARGETS, rng):
        student, seen = attempts.frame["student"], []
        for table in attempts, flipped(attempts, row):
            site = in_process({"x": table.where((student == student[row]).to_numpy())}).sites["x"]
            tasks = [Validate(round=0, weights=task.weights) for task in run.tasks]
            tasks = (
                tasks if role == Role.VALIDATION else [Finish(round=0, weights=tasks[-1].weights)]
            )
            seen.append(np.array([site.contribute(setup, task).arrays["tally"] for task in tasks]))
        change = seen[1] - seen[0]
        # The comparison with the current model has two tallies. The test has four more.
        last = in_noise_units(change[-1], TallyNoise.at_the_end())
        last = np.linalg.norm(last) * np.sqrt(2 if role == Role.VALIDATION else 6)
        by_draw = in_noise_units(change, each_round).T if role == Role.VALIDATION else ()
        found = []
        for looks in looks_of:
            squared = distance([last], 0, looks)
            squared += sum(distance(c, n, looks) for c, n in zip(by_draw, levels, strict=False))
            found.append(NormalDist().cdf(squared**0.5 / 2))
        chances.append(found)
    return np.transpose(chances)


def from_updates(data, run, rng):
    """Each target's chance of being read from the sum of all the schools but one."""
    victim, *others = sorted(data)[:-1]

    def updates(name, attempts, secret):
        site = in_process({name: attempts}).sites[name]
        site.store.secret = secret
        return np.array([site.contribute(run.setup, t).arrays["update"] for t in run.tasks])

    own = np.array([updates(victim, data[victim], str(order)) for order in range(ORDERS)])
    spread = own - own.mean(0)
    for name in others:
        theirs = np.array([updates(name, data[name], str(order)) for order in range(ORDERS)])
        spread += theirs - theirs.mean(0)
    weight = 1 / (spread.var(0).mean(0) + 1e-12)  # Quiet weights say the most.
    chances = []
    for row in rows_of(data[victim], Role.TRAIN, TRAINING_TARGETS, rng):
        other = flipped(data[victim], row)
        guessed, real = (updates(victim, other, str(order)) - own[order] for order in (0, 1))
        signal = (guessed * weight * real).sum()
        by_round = (spread * guessed * weight).sum(2)
        noise = np.sqrt(by_round.var(0, ddof=1).sum())
        chances.append(NormalDist().cdf(signal / noise / 2))
    return np.array(chances)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--students", type=int, default=300, help="At each school.")
    parser.add_argument("--no-updates", action="store_true", help="They take most of the time.")
    given, rng = parser.parse_args(), np.random.default_rng(0)
    data, _ = into_sites(given.data, sites=3 if len(given.data) == 1 else None)
    for name, attempts in data.items():
        kept = rng.permutation(attempts.ids("student"))[: given.students]
        data[name] = attempts.where(attempts.frame["student"].isin(kept).to_numpy())
    run = Recorded(data, Split(), {name: name.encode() for name in data})
    train(run, load_settings(patience=0))
    ways = {"one run": [1], "two, in one": [1, 0], "two, in both": [1, 1]}
    print(f"{'The answer is in':44}expected    worst")
    for role in Role.VALIDATION, Role.TEST:
        found = from_scores(data[max(data)], role, run, ways.values(), rng)
        for way, chances in zip(ways, found, strict=True):
            case = f"{role.name.lower()} scores, {way}"
            print(f"{case:44}{chances.mean():8.1%}{chances.max():9.1%}")
    if given.no_updates:
        return
    chances = from_updates(data, run, rng)
    print(f"{'the updates of one run':44}{chances.mean():8.1%}{chances.max():9.1%}")


if __name__ == "__main__":
    main()
