"""What teachers are served after each accident, and how often a good model is held back.

    python -m benchmarks.bad_models accidents DATA
    python -m benchmarks.bad_models held-back DATA [SEEDS]
    python -m benchmarks.bad_models weekly DATA

A real runner, gates and site folders run in one process, with the default settings.

`accidents` cuts DATA into three schools of 300 students, trains, lets one thing go wrong, and
trains again. It scores what each honest school then serves on 600 students of no school.

`held-back` cuts three schools of 100 students for each seed, trains on the first 80% of every
student's answers, and then on all of them, as a timetable would.

`weekly` gives three such schools a tenth more of their answers each week.
"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.split import Role, Split
from fedtutor_client.folder import LAST_EXPORT_FILE, MODEL_FILE, SiteHome, export_files
from fedtutor_client.scoring.judging import Judge
from fedtutor_client.training.run_notes import read_notes
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_server.jobs import control, runner
from tests.support.coordinated import (
    Coordinator,
    FolderLink,
    edited,
    multiply_updates,
    own_ids,
    shuffled_problems,
    swapped,
)


def cut(attempts, sizes, seed):
    student = attempts.frame["student"].cat.codes.to_numpy()
    order = np.random.default_rng(seed).permutation(student.max() + 1)
    return [attempts.where(np.isin(student, s)) for s in np.split(order, np.cumsum(sizes))[:-1]]


def served_auc(hub, site, unseen):
    path = hub.link.folder / site / MODEL_FILE
    everyone = Split(fixed=dict.fromkeys(unseen.ids("student"), Role.TEST))
    scored = Judge(site, unseen, everyone).scored(ModelFile.load(path), None)["tally"]
    return measure(tally(scored.chances, scored.labels)).auc


def spoil(hub, change, *, first=False, accepted=False):
    """If the export is the `first`, there is none to compare it with."""
    hub.link.export("c", change(hub.link.data["c"]))
    if first:
        (hub.link.folder / "c" / LAST_EXPORT_FILE).unlink()
    if accepted:
        SiteHome(hub.link.folder / "c").accept_export()
    return hub.train()


def stall_at_a_fifth(hub):
    path = hub.link.folder / "c" / "export.csv"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 5])
    return hub.train()


def multiply_by_100(hub, *, checked=True):
    multiply_updates(hub.link.sites["c"], 100, checked=checked)
    return hub.train()


def stop_early(hub, rounds):
    run = hub.queue()
    hub.until(run, lambda run: run.round == rounds)
    control.stop(hub.store)
    return hub.until(run)


def be_off(hub, start_from=None):
    hub.link.offline = {"c"}
    run = hub.train(start_from)
    hub.link.offline = set()
    hub.runner.work()
    return hub.store.run(run.id)


ACCIDENTS = {
    "nothing, with another seed": lambda hub: hub.train(seed=1),
    "c swaps right and wrong": lambda hub: spoil(hub, swapped),
    "the same, with no earlier export": lambda hub: spoil(hub, swapped, first=True),
    "the same, and c accepts it": lambda hub: spoil(hub, swapped, accepted=True),
    "c shuffles its ids": lambda hub: spoil(hub, shuffled_problems),
    "the same, with no earlier one": lambda hub: spoil(hub, shuffled_problems, first=True),
    "c accepts its shuffled ids": lambda hub: spoil(hub, shuffled_problems, accepted=True),
    "c has every answer right": lambda hub: spoil(hub, lambda a: edited(a, correct=True)),
    "c's export stalls at a fifth": stall_at_a_fifth,
    "c's update is multiplied by 100": multiply_by_100,
    "the same, past c's own check": lambda hub: multiply_by_100(hub, checked=False),
    "learning rate 0.3": lambda hub: hub.train(learning_rate=0.3),
    "learning rate 10": lambda hub: hub.train(learning_rate=10),
    "stop after round 1": lambda hub: stop_early(hub, 1),
    "stop after round 5": lambda hub: stop_early(hub, 5),
    "recommender after tutor": lambda hub: hub.train(model="recommender"),
    "dkt after tutor": lambda hub: hub.train(model="dkt"),
}
OWN_IDS = {
    "c, with its own ids, is off": be_off,
    "the same, with --from": lambda hub: be_off(hub, "1"),
}


def accidents(attempts, scratch):
    a, b, c, unseen = cut(attempts, [300, 300, 300, 600], seed=0)
    for own, cases in (False, ACCIDENTS), (True, OWN_IDS):
        data = {"a": a, "b": b, "c": own_ids(c) if own else c}
        tests = {"a": unseen, "b": unseen} | ({"c": own_ids(unseen)} if own else {})
        first = Coordinator(FolderLink(scratch / f"first-{own}", data), exact=False)
        first.train()
        before = {site: served_auc(first, site, tests[site]) for site in tests}
        for number, (name, accident) in enumerate(cases.items()):
            folder = shutil.copytree(first.link.folder, scratch / f"{own}-{number}")
            hub = Coordinator(FolderLink(folder, data), exact=False)
            run = accident(hub)
            changes = [
                f"{site} {before[site]:.3f} -> {served_auc(hub, site, tests[site]):.3f}"
                for site in tests
            ]
            print(f"{name}: {', '.join(changes)}; in use {hub.in_use()}")
            verdict = run.verdict.reason if run.verdict else run.status
            print(f"    coordinator: {verdict} {', '.join(run.sat_out.values())}")
            note, kept = read_notes(folder / "c").get(run.id), hub.models("c").find(run.id)
            print(f"    c: {(note and note.detail) or (kept and kept.reason)}", flush=True)
            shutil.rmtree(folder)


def weekly(attempts, scratch, weeks=10):
    """What school a serves each week under a timetable, beside a model that is trained afresh."""
    *schools, unseen = cut(attempts, [100, 100, 100, 300], seed=0)
    whole = dict(zip("abc", schools, strict=True))
    hubs = {
        name: Coordinator(
            FolderLink(scratch / name, first_answers(whole, 1 / weeks), strict=True), exact=False
        )
        for name in ("timetable", "afresh")
    }
    for week in range(1, weeks + 1):
        found = []
        for name, hub in hubs.items():
            for site, school in first_answers(whole, week / weeks).items():
                hub.link.export(site, school)
            current = hub.store.current() if name == "timetable" else None
            run = hub.train(current and current.id)
            auc, takers = served_auc(hub, "a", unseen), "".join(run.taken_by)
            found.append(f"{name} {auc:.3f} ({run.verdict.outcome}, taken by {takers})")
        print(f"week {week}: {', '.join(found)}", flush=True)


def first_answers(schools, share):
    """That share of every student's answers."""

    def of(school):
        by_student = school.frame.groupby("student", observed=True)["correct"]
        return school.where(
            (by_student.cumcount() < share * by_student.transform("size")).to_numpy()
        )

    return {site: of(school) for site, school in schools.items()}


def held_back(attempts, scratch, seeds):
    held = dict.fromkeys("abc", 0)
    for seed in range(seeds):
        *schools, unseen = cut(attempts, [100, 100, 100, 300], seed)
        whole = dict(zip(held, schools, strict=True))
        hub = Coordinator(
            FolderLink(scratch / str(seed), first_answers(whole, 0.8), strict=True),
            seed=seed,
            exact=False,
        )
        hub.train()
        before = served_auc(hub, "a", unseen)
        for site, school in whole.items():
            hub.link.export(site, school)
        run = hub.train("1")
        for site in held:
            held[site] += site not in run.taken_by
        print(
            f"seed {seed}: {run.verdict.outcome}, taken by {''.join(run.taken_by)}, "
            f"a's AUC {before:.3f} -> {served_auc(hub, 'a', unseen):.3f}",
            flush=True,
        )
        shutil.rmtree(hub.link.folder)
    print(f"Held back, of {seeds}: {held}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accidents", "held-back", "weekly"])
    parser.add_argument("data", type=Path)
    parser.add_argument("seeds", type=int, nargs="?", default=20)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    runner.WAIT_FOR_ABSENT_SECONDS = export_files.QUIET_SECONDS = 0
    with tempfile.TemporaryDirectory() as scratch:
        if given.what == "accidents":
            accidents(read(given.data), Path(scratch))
        elif given.what == "weekly":
            weekly(read(given.data), Path(scratch))
        else:
            held_back(read(given.data), Path(scratch), given.seeds)


if __name__ == "__main__":
    main()
