"""A year on real processes. After the timetable is set, nobody gives the coordinator a command.

The answers are those of `dbe_kt22` where it is present, and otherwise generated. They are spread
over the teaching weeks in their order of time, and the timetable's week lasts a second.

Every school has the default policy, and the runs have the default masks and noise. The short year
trains a small model for a few rounds, and the whole year changes no setting.
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from fedtutor.demo.federation import COORDINATOR, LocalFederation
from fedtutor_client.data import generate
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.records import category_codes
from fedtutor_client.data.split import Role, Split
from fedtutor_client.scoring.judging import Judge
from fedtutor_client.training.school_models import MODELS_KEPT_AT_SCHOOL, SchoolModels
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.jobs import control, store
from tests.support.coordinated import swapped

pytestmark = pytest.mark.slow

REAL = Path(__file__).parents[3] / "shared" / "data" / "dbe_kt22" / "answers.csv.gz"
STUDENTS = 40
SMALL = {"rounds": 3, "finetune_epochs": 1, "tutor": {"hidden_size": 8, "steps": 16}}


class Year:
    def __init__(self, weeks):
        everyone = read(REAL) if REAL.exists() else generate.schools(1, students=200).sites["alder"]
        student = category_codes(everyone.frame, "student")
        order = np.random.default_rng(0).permutation(student.max() + 1)
        self.schools = {
            name: everyone.where(np.isin(student, order[STUDENTS * n : STUDENTS * (n + 1)]))
            for n, name in enumerate(["a", "b", "c", "late", "unseen"])
        }
        self.weeks, self.new_questions = weeks, everyone.ids("problem")[::5]

    def export(self, name, week):
        """The first has a quarter of each student's answers. New questions come at mid-year."""
        frame = self.schools[name].frame
        place = frame.groupby("student", observed=True)["time"].rank(method="first", pct=True)
        keep = place <= 0.25 + 0.75 * week / (self.weeks - 1)
        if week < self.weeks // 2:
            keep &= ~frame["problem"].isin(self.new_questions)
        return self.schools[name].where(keep.to_numpy())

    def auc(self, path):
        unseen = self.schools["unseen"]
        split = Split(fixed=dict.fromkeys(unseen.ids("student"), Role.TEST))
        scored = Judge("", unseen, split).scored(ModelFile.load(path), None)["tally"]
        return measure(tally(scored.chances, scored.labels)).auc


def put(path, attempts):
    """Dated a minute ago, so that no site waits for it to be finished."""
    write(attempts, draft := path.with_name("draft.csv"))
    os.utime(draft, (time.time() - 60,) * 2)
    draft.replace(path)


def size_of(folder):
    """Without the databases, whose history of runs and of messages is kept for good."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sum(path.stat().st_size for path in files if ".sqlite" not in path.name)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("weeks", "settings"),
    [pytest.param(12, SMALL, id="12"), pytest.param(39, {}, id="39", marks=pytest.mark.soak)],
)
def test_a_year(tmp_path, weeks, settings):
    year, third = Year(weeks), weeks // 3
    joins, bad_week, late_starts = third, 2 * third, 2 * third + 1
    federation = LocalFederation(tmp_path, {name: year.export(name, 0) for name in "abc"})
    runs, sites = federation.store, federation.sites

    def in_use(name):
        path = sites[name].folder / "model.safetensors"
        return ModelFile.load(path).info if path.exists() else None

    def settle(since):
        """Until a turn that began after `since` has found no news."""
        turns = set()

        def skipped():
            schedule = runs.schedule()
            turns.update([schedule.last_turn] if (schedule.last_turn or 0) > since else [])
            return len(turns) > 1 and "skipped" in schedule.status

        federation.wait_until(skipped, 600)

    with federation:
        control.schedule(runs, "1s", None, partial(load_settings, None, **settings))
        settle(time.time())
        first, sizes = year.auc(sites["a"].folder / "model.safetensors"), []
        for week in range(1, weeks):
            if week == joins:
                (tmp_path / "late.csv").write_text("")
                federation.add("late", tmp_path / "late.csv")
                federation.start("late")
                federation.wait_until(lambda: in_use("late"))
                assert in_use("late").run == runs.current().id
            exports = {name: year.export(name, week) for name in "abc"}
            if week == bad_week:
                exports["c"] = swapped(exports["c"])
            if week >= late_starts:
                exports["late"] = year.export("late", week)
            for name, attempts in exports.items():
                put(sites[name].config.data, attempts)
            if week in (2, weeks - 2):
                victim = COORDINATOR if week == 2 else "b"
                federation.wait_until(lambda: (run := runs.next_run()) and run.round > 0)
                federation.kill(victim)
                federation.start(victim)
                federation.wait_until_connected()
            if week == bad_week:  # Two schools make no sum, so this week has no model.
                federation.wait_until(lambda: any(run.phase == "failed" for run in runs.runs()))
                assert "sits out run" in federation.log("c")
            else:
                settle(time.time())
            sizes.append(size_of(federation.server.folder))

        count = len(runs.runs())
        for name in "abc":  # In the holidays each week's export is the same.
            put(sites[name].config.data, year.export(name, weeks - 1))
        settle(time.time())
        assert len(runs.runs()) == count

    finished = [run for run in runs.runs() if run.phase == "finished"]
    for run in (run for run in runs.runs() if run not in finished):
        assert f"c {Fault.EXPORT_CHANGED.explanation}" in run.status
    adopted = [run for run in finished if run.verdict.adopted]
    assert len(adopted) > 0.7 * len(finished)
    assert sum(run.carried.new_problems for run in adopted[1:]) >= len(year.new_questions) - 2
    assert "late" in runs.current().trainers
    for name, home in sites.items():
        assert in_use(name).run in [run.id for run in finished[-4:]]
        assert year.auc(home.folder / "model.safetensors") > first + 0.01
        assert len(SchoolModels(home.folder).kept()) <= 1 + 2 * MODELS_KEPT_AT_SCHOOL
    assert len(list(federation.server.folder.glob("models/*"))) <= 2 * store.SCHEDULED_MODELS_KEPT
    assert sizes[-1] < 1.3 * sizes[bad_week]
