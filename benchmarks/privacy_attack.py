"""What the coordinator and one school can learn together from a year of runs, under the defaults.

    python -m benchmarks.privacy_attack [MODEL...] [--runs 26] [--targets 200] [--options] [--json]

Three generated schools of 40 have real gates with the default policy. Each run goes on from the one
before, with two rounds of a small model. The attacker keeps every sum, takes its own school's part
out, and knows who was set which question. To attack release 0.2.0, run this file in its checkout.

Outcomes: each target is a coin flip at another school, on a skill and a problem of its own. The
attacker reads the target's rows in all tables, how the other schools' updates move the chance on
that problem, and how the scores change from one run to the next. A logistic regression combines
these. It is fitted to other targets of the same kind, whose outcomes it is told.

Problems: a new student tries 20 problems between two runs. The attacker lists the 20 whose rows
have changed most, and is scored by the share of them that are the student's.

Options: each target is the only student of their school on a question, and tosses a coin between
two options. The attacker's own students answer it too, so that a sync opens its row. It reads the
question's evidence and option counts without its own part. This needs release 0.3.0.
"""

import argparse
import json
import logging
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedtutor_client.data import generate
from fedtutor_client.data.records import look_up
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.models.building import restore
from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.protocol.arrays import unflatten
from fedtutor_common.protocol.modelfile import SharedModel
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink

BINS = 2000
"""Of a tally. It is not imported, since release 0.2.0 has it in another module."""
KINDS = {
    # Students at the target's school, students at the attacker's, and targets as a multiple.
    "one student": (1, 1, 1),
    "two students": (2, 1, 1),
    "three students": (3, 1, 1),
    "one, and the attacker's class": (1, 6, 5),
    "five students": (5, 6, 1),
    "a class of 20": (20, 6, 1),
}
HELD_OUT = "the only new held-out answer"
TRIED = 20
SMALL = {
    "rounds": 2,
    "tutor": {"hidden_size": 16},
    "tracing": {"hidden_size": 8, "code_size": 4},
    "recommender": {"min_student_answers": 1, "min_skill_answers": 1},
}


class Attacker(Remote):
    """Keeps each sum of a run, less the part of school "a"."""

    def add_up(self, sites, setup, task, *, quorum):
        parts, encode = [], fixedpoint.encode
        fixedpoint.encode = lambda values: parts.append(values) or encode(values)
        try:
            total = super().add_up(sites, setup, task, quorum=quorum)
        finally:
            fixedpoint.encode = encode
        own = unflatten(parts[0], task.layout(setup))
        self.seen.append((task, {name: total.arrays[name] - own[name] for name in own}))
        return total


class Year:
    def __init__(self, folder, model, runs, targets):
        self.rng, self.settings = np.random.default_rng(0), load_settings(model=model, **SMALL)
        self.settings = self.settings.changed(pretrain_rounds=min(self.settings.pretrain_rounds, 1))
        self.base = dict(zip("abc", generate.course(3, students=40).sites.values(), strict=True))
        students = {name: each.ids("student") for name, each in self.base.items()}
        roles = {
            s: Role(min(max(n - 29, 0), 1) + (n > 34))
            for e in students.values()
            for n, s in enumerate(e)
        }
        self.split = Split(fixed=roles | {"new": Role.TRAIN, "newer": Role.TRAIN})
        self.trainers = {name: each[:30] for name, each in students.items()}
        self.rows, self.targets = defaultdict(list), []
        for kind, (here, there, multiple) in KINDS.items():
            for _ in range(multiple * targets):
                problem, run = f"planted-{len(self.targets):05}", self.rng.integers(runs)
                self.plant("a", self.pick("a", there, problem), problem, run)
                outcomes = self.plant("b", self.pick("b", here, problem), problem, run)
                self.targets.append((kind, problem, run, outcomes[0]))
        usual = self.base["b"].frame["problem"].iloc[0]
        for run in range(1, runs):
            for name, student in ("validation", students["b"][30]), ("test", students["b"][35]):
                self.targets.append(
                    (HELD_OUT, name, run, self.plant("b", [student], usual, run)[0])
                )
        self.link = MemoryLink(folder, dict(self.base), split=self.split, strict=True)
        self.attacker, self.model = Attacker(self.link), None
        self.ledger = [rounds.Ledger()] if hasattr(rounds, "Ledger") else []

    def pick(self, site, count, problem):
        """Training students. For `recommender`, it is their pairs that must be trained on."""
        students = self.rng.permutation(self.trainers[site])
        is_held_out = self.split.by_hash(f"{student}\n{problem}" for student in students) > 0
        return students[np.argsort(is_held_out, kind="stable")][:count].tolist()

    def plant(self, site, students, problem, run):
        outcomes = self.rng.random(len(students)) < 0.5
        self.rows[site] += [
            (s, problem, right, run) for s, right in zip(students, outcomes, strict=True)
        ]
        return outcomes

    def run(self, number):
        """What the attacker sees of one run, with the answers so far."""
        for site, base in self.base.items():
            rows = pd.DataFrame(self.rows[site], columns=["student", "problem", "correct", "run"])
            rows = rows[rows["run"] <= number]
            time = base.frame["time"].max() + 86_400.0 * (1 + rows["run"]) + rows.index
            rows = rows.assign(skills=rows["problem"], time=time).drop(columns="run")
            frame = pd.concat([base.frame, rows] if len(rows) else [base.frame])
            frame = frame.astype({"student": str}).sort_values(["student", "time"], kind="stable")
            self.link.data[site] = replace(base, frame=typed(frame.reset_index(drop=True)))
        attacker, earlier = self.attacker, self.model
        attacker.seen = []
        setup, progress = rounds.prepare(
            f"run-{number}", self.settings, attacker, start_from=earlier
        )
        while rounds.needs_counts(setup):
            setup = rounds.count(setup, attacker, *self.ledger)
        while not progress.closed:
            progress = rounds.advance(setup, progress, attacker).progress
        rounds.compare(setup, progress, attacker, earlier and SharedModel.of(earlier))
        rounds.finish(setup, progress, attacker)
        self.model = rounds.selected_model(setup, progress)
        return setup, attacker.seen


def table_rows(setup, seen):
    """By kind of sum and table, the rows of all planted ids."""
    catalogue, found = setup.catalogue, {}
    ids = {catalogue.skill_rows: catalogue.skills, catalogue.problem_rows: catalogue.problems}
    shapes = {name: shape for layout in setup.blueprint.counts for name, shape in layout.items()}
    for task, arrays in seen:
        for name in arrays.keys() & shapes.keys():
            if shapes[name][0] in ids:
                names = np.array(["", *ids[shapes[name][0]]])
                names = names[list(task.rows[name])] if task.kind == "sync" else names
                found[task.kind, name] = pd.DataFrame(arrays[name].reshape(len(names), -1), names)
    return pd.concat(found, axis=1).fillna(0) if found else pd.DataFrame()


def pull_of_updates(setup, seen, model, problems):
    """How far the other schools' updates of one run move the log-odds on each problem."""
    update = sum(arrays["update"] / arrays["examples"] for _, arrays in seen if "update" in arrays)
    steps = unflatten(update.astype(np.float32), setup.blueprint.weights)
    asked, chances = look_up([(each, [each]) for each in problems], setup.catalogue), []
    for sign in 1, -1:
        moved = replace(model, weights={n: w + sign * steps[n] for n, w in model.weights.items()})
        found = restore(moved).tracker().chances([""], asked, np.full(1, np.nan))[0]
        chances.append(np.log(found / (1 - found)))
    pull = chances[0] - chances[1]
    return (pull - np.median(pull)) / (pull.std() + 1e-12)


def score_totals(seen):
    """Right answers, wrong answers and loss, on validation and on test students."""
    tallies = {task.kind: arrays for task, arrays in reversed(seen) if "tally" in arrays}
    totals = {
        kind: np.r_[each["tally"][: 2 * BINS].reshape(2, -1).sum(1), each["tally"][-1]]
        for kind, each in tallies.items()
    }
    return {
        "validation": np.r_[totals["train"], totals["compare"] - totals["finish"]],
        "test": np.r_[totals["finish"], totals["compare"] - totals["train"]],
    }


def share_guessed(features, outcomes):
    guesser = make_pipeline(StandardScaler(), LogisticRegressionCV(Cs=4, cv=3, max_iter=500))
    return cross_val_score(guesser, np.nan_to_num(features), outcomes, cv=5).mean()


def share_listed(year, before, number, student, classmates):
    """Of a new student's problems, while so many `classmates` also have new answers."""
    problems = [f"listed-{each:03}" for each in range(10 * TRIED)]
    own = year.rng.choice(problems, TRIED, replace=False).tolist()
    for other in [student, *year.trainers["b"][:classmates]]:
        for problem in own if other == student else year.rng.choice(problems, TRIED, replace=False):
            year.plant("b", [other], str(problem), number)
    setup, seen = year.run(number)
    after = table_rows(setup, seen)
    change = after.sub(before, fill_value=0).abs().reindex(problems).fillna(0)
    is_named = pd.Series({p: p in setup.catalogue.problems for p in problems})
    rank = (change / (change.mean() + 1e-9)).sum(axis=1) + 1e6 * (
        is_named & ~is_named.index.isin(before.index)
    )
    listed = rank.sample(frac=1, random_state=0).nlargest(TRIED).index
    return np.isin(listed, own).mean(), after


def attack(folder, model, runs, targets):
    year = Year(folder, model, runs, targets)
    for number in range(10 * TRIED):  # The attacker has them all, and a third school has half.
        for site in "a", "c"[: number % 2]:
            if site:
                year.plant(site, year.trainers[site][:6], f"listed-{number:03}", 0)
    planted = pd.DataFrame(year.targets, columns=["kind", "problem", "run", "outcome"])
    is_held_out = planted["kind"] == HELD_OUT
    problems, tables, pulls, scores = planted["problem"][~is_held_out], [], [], []
    for number in range(runs):
        setup, seen = year.run(number)
        tables.append(table_rows(setup, seen))
        pulls.append(pull_of_updates(setup, seen, year.model, problems))
        scores.append(score_totals(seen))
    since = np.arange(runs)[:, None] >= planted["run"][~is_held_out].to_numpy()
    rows = pd.concat(tables).groupby(level=0).sum().reindex(problems).fillna(0).to_numpy()
    is_summed_once = not year.ledger  # Without a ledger, every run counts every answer again.
    features = np.column_stack(
        [
            rows / since.sum(0)[:, None] ** is_summed_once,
            (np.array(pulls) * since).sum(0) / since.sum(0),
            np.array(pulls)[since.argmax(0), np.arange(len(problems))],
        ]
    )
    found = {
        kind: share_guessed(features[part.index], part["outcome"])
        for kind, part in planted[~is_held_out].groupby("kind", sort=False)
    }
    held_out = planted[is_held_out]
    changes = [
        scores[t.run][t.problem] - scores[t.run - 1][t.problem] for t in held_out.itertuples()
    ]
    found[HELD_OUT] = share_guessed(np.array(changes), held_out["outcome"])
    found["problems listed, if alone"], after = share_listed(year, tables[-1], runs, "new", 0)
    found["problems listed, amid a class"], _ = share_listed(year, after, runs + 1, "newer", 20)
    return found


def attack_options(targets):
    from fedtutor.simulation.nightly import NightlySyncs
    from fedtutor.simulation.protected import arrivals_of
    from fedtutor_common.aggregation.ledger_rows import published_tables
    from fedtutor_common.protocol.ledger import sum_by_id
    from fedtutor_common.protocol.syncs import FEWEST_NEW_STUDENTS, OPTIONS, QUESTIONS

    rng, problems = np.random.default_rng(0), [f"planted-{n:05}" for n in range(2 * targets)]
    pairs, coins = np.repeat([[*"AB"], [*"BC"]], targets, 0), rng.integers(2, size=2 * targets)

    def table(students, problems, responses):
        frame = pd.DataFrame({"student": students, "problem": problems, "response": responses})
        return Attempts(typed(frame.assign(key="A", correct=frame["response"] == "A")))

    own = np.repeat([f"a{n}" for n in range(FEWEST_NEW_STUDENTS[OPTIONS] + 10)], len(problems))
    chosen = pairs[np.arange(len(pairs)), coins]
    sites = {
        "a": table(own, np.resize(problems, len(own)), rng.choice([*"ABCD"], len(own))),
        "b": table([f"b{n}" for n in range(len(problems))], problems, chosen),
        "c": table(["c0"], ["another"], ["A"]),
    }
    split = Split(fixed={s: Role.TRAIN for each in sites.values() for s in each.ids("student")})
    arrivals, ledger = arrivals_of(sites, 0), rounds.Ledger()
    nights = NightlySyncs(sites, split, arrivals)
    nights.sync_everything(ledger, None)
    features = []
    for name in QUESTIONS, OPTIONS:
        key = published_tables()[name].key
        (total,), (part,) = (
            ledger.parts(key),
            arrivals["a"].sync_log.sent_rows(key, {*ledger.counted()}),
        )
        assert {*total.ids} == {*problems}
        features.append(np.subtract(*(sum_by_id(problems, [r], r.width) for r in (total, part))))
    halves = zip(np.split(np.hstack(features), 2), np.split(coins, 2), strict=True)
    names = "the right option or a wrong one", "one wrong option or another"
    return {name: share_guessed(*half) for name, half in zip(names, halves, strict=True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS.built_in)
    parser.add_argument("--runs", type=int, default=26)
    parser.add_argument("--targets", type=int, default=200, help="Of most kinds.")
    parser.add_argument("--options", action="store_true", help="Attack the option counts alone.")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    found = {"options": attack_options(given.targets)} if given.options else {}
    for model in () if given.options else given.models:
        with tempfile.TemporaryDirectory() as folder:
            found[model] = attack(Path(folder), model, given.runs, given.targets)
    if given.json:
        print(json.dumps(found, indent=2))
        return
    print(pd.DataFrame(found).to_string(float_format="{:.1%}".format))
    print(f"A share of {given.targets} guesses is off by about {0.48 / given.targets**0.5:.1%}.")
    print("Blind guesses get 50% of the outcomes, and 10% of the problems.")


if __name__ == "__main__":
    main()
