"""From the export file to the clipped sums: one student adds their own part and nothing else."""

import os

import numpy as np
import pytest

from fedtutor.simulation.protected import arrivals_of
from fedtutor.simulation.training import in_process
from fedtutor_client.connection.agent import live_site
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.records import site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.folder import CHOICES_FILE, SiteHome
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.privacy.budget import Budget
from fedtutor_client.privacy.policy import Privacy
from fedtutor_client.privacy.protection import ProtectionChooser
from fedtutor_common.errors import InputError
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from tests.client.data.test_sensitivity import CASES, LONG, REFUSED, export

pytestmark = pytest.mark.slow


def school(folder, text):
    path = export(folder, text)
    config = f'name = "a"\nhost = "hub"\nport = 1\ndata = "{path.name}"\n'
    (folder / "site.toml").write_text(config)
    return SiteHome(folder)


def gradients(home, text, setup, weights):
    """Each student's clipped gradient, at a private site whose export is now `text`."""
    os.utime(export(home.folder, text), (1, 1 + len(text)))
    site = live_site(home)
    site.has_budget = True
    students = read(home.config.export(home.folder).path, home.config.read).ids("student")
    site.split = lambda: Split(fixed=dict.fromkeys(students, Role.TRAIN))
    ProtectionChooser(site, arrivals_of(["a"], seed=0)["a"], lambda _: False).spend_from(
        Budget(AuditLog(None), Privacy(epsilon=8))
    )
    trainer = site.trainer_for(setup.model_copy(update={"run": f"run-{len(text)}"}))
    trainer.load(weights)
    names = trainer.cohort.records.students
    return {names[n]: trainer.gradient(n) for n in trainer.examples.students(Role.TRAIN)}


@pytest.mark.parametrize("case", [case for case in CASES if case not in REFUSED])
def test_a_student_who_is_added_or_removed_changes_no_other_students_gradient(tmp_path, case):
    text, student = CASES[case]
    head, *rows = text.splitlines(keepends=True)
    more = "".join([head, *rows[:1], student, *rows[1:]])
    everyone = read(export(tmp_path, more))
    backend = in_process({"a": everyone})
    settings = load_settings(tutor={"hidden_size": 4})
    setup, progress = rounds.prepare(
        "run", settings, backend, curriculum=site_catalogue(everyone, "a")
    )
    setup = rounds.count(setup, backend, Ledger(), keep_rare=True)
    weights = np.random.default_rng(0).normal(0, 0.3, len(progress.weights))
    for name, texts in {"added": (text, more), "removed": (more, text)}.items():
        home = school(tmp_path / name, texts[0])
        first, second = (gradients(home, each, setup, weights) for each in texts)
        others = first.keys() & second.keys()
        assert others and len(first.keys() ^ second.keys()) <= 1
        for other in others:
            np.testing.assert_allclose(first[other], second[other], atol=1e-7)


def test_the_choices_of_joining_hold_under_a_budget_until_the_options_change(tmp_path):
    home = school(tmp_path, f"{LONG},date\na,p,1,13/2/2025\n")
    home.fix_choices(home.read_export())
    os.utime(export(tmp_path, f"{LONG},date\na,p,1,2/13/2025\n"), (1, 1))
    assert len(SiteHome(tmp_path).read_export().frame) == 1
    with pytest.raises(InputError):
        SiteHome(tmp_path, checks=False).read_export()
    with (tmp_path / "site.toml").open("a") as config:
        config.write('read.encoding = "utf-8"\n')
    assert len(SiteHome(tmp_path, checks=False).read_export().frame) == 1
    assert "mdy" in (tmp_path / CHOICES_FILE).read_text()
