import math
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from fedtutor.simulation.protected import arrivals_of
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.data.records import site_catalogue
from fedtutor_client.data.split import Role
from fedtutor_client.models.building import build
from fedtutor_client.privacy.audit import AuditLog, DpRelease
from fedtutor_client.privacy.budget import DELTA, ORDERS, Budget, DpWorkload, epsilon
from fedtutor_client.privacy.policy import Privacy
from fedtutor_client.privacy.private_trainer import PrivateTrainer
from fedtutor_client.privacy.protection import ProtectionChooser
from fedtutor_client.statistics.contract import tables_of
from fedtutor_client.training.live_site import LiveSite
from fedtutor_common.aggregation import fixedpoint, noise
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    CountStatistics,
    Finish,
    IdDeclaration,
    Setup,
    SiteReport,
    Train,
    Validate,
)
from fedtutor_common.protocol.wire import Contribute, SiteRefusal, SumPart
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from tests.support.gated import MemoryLink, answers, lose

pytestmark = pytest.mark.slow

PRIVATE_MODELS = [name for name in MODELS.built_in if MODELS[name].privacy]
CURRICULUM = site_catalogue(answers(50), "any")
PRIVATE = "allow_unmasked = true\nprivacy.epsilon = 8.0"


def bounds(model):
    tables = tables_of(build(settings_for(model), CURRICULUM).needed_statistics())
    return {name: table.bound for name, table in tables.items() if table.bound}


def settings_for(model, **changes):
    limits = {"min_student_answers": 1, "min_skill_answers": 1}
    return load_settings(**{"model": model, "rounds": 3, "recommender": limits} | changes)


def counted(backend, settings, run="run-1", curriculum=CURRICULUM):
    setup, progress = rounds.prepare(run, settings, backend, curriculum=curriculum)
    while rounds.needs_counts(setup):
        setup = rounds.count(setup, backend, Ledger())
    return setup, progress


def private_learner(folder, attempts, setup):
    site = in_process({"a": attempts}).sites["a"]
    ProtectionChooser(
        site, arrivals_of(["a"], seed=random.getrandbits(64))["a"], lambda _: False
    ).spend_from(Budget(AuditLog(folder), Privacy(epsilon=8)))
    return site.trainer_for(setup)


def private_schools(folder, policy=PRIVATE, students=30):
    return MemoryLink(folder, {n: answers(students, seed=ord(n)) for n in "ab"}, policy=policy)


def renyi_by_integration(rate, sigma, order):
    """Mironov, Talwar and Zhang (2019), straight from the definition."""

    def log_integrand(x):
        ratio = np.logaddexp(np.log(max(1 - rate, 1e-300)), np.log(rate) + (x - 0.5) / sigma**2)
        return stats.norm.logpdf(x, scale=sigma) + order * ratio

    grid = np.linspace(-15 * sigma, 15 * sigma + order, 4001)
    logs = log_integrand(grid)
    return (logs.max() + np.log(integrate.simpson(np.exp(logs - logs.max()), x=grid))) / (order - 1)


def reference_epsilon(releases):
    """With the conversion of Balle et al. (2020), Theorem 21."""
    return min(
        sum(times * renyi_by_integration(rate, sigma, order) for rate, sigma, times in releases)
        + math.log1p(-1 / order)
        - (math.log(DELTA) + math.log(order)) / (order - 1)
        for order in ORDERS
    )


@pytest.mark.parametrize("limit", [1, 8])
def test_a_runs_epsilon_agrees_with_a_second_accountant(tmp_path, limit):
    plan = Budget(AuditLog(tmp_path), Privacy(epsilon=limit)).plan(
        "r", DpWorkload(rounds=40, tables=2)
    )
    run = [plan.headcount, plan.count, plan.count, plan.round._replace(times=40 * plan.round.times)]
    assert epsilon(run) == pytest.approx(reference_epsilon(run), rel=1e-4)
    assert 0.95 * limit < epsilon(run) < limit


def test_epsilon_is_a_close_upper_bound_on_the_exact_value_for_one_gaussian():
    def delta(value, mu=0.5):
        cdf = stats.norm.cdf
        return cdf(mu / 2 - value / mu) - math.exp(value) * cdf(-mu / 2 - value / mu)

    exact = optimize.brentq(lambda value: delta(value) - DELTA, 0, 20)
    assert exact < epsilon([DpRelease(1.0, 2.0, 1)]) < 1.1 * exact


def test_noise_is_normal_and_follows_no_seed():
    assert stats.kstest(noise.gaussian(100_000), "norm").pvalue > 1e-8
    assert stats.kstest(noise.uniform(100_000), "uniform").pvalue > 1e-8
    assert not noise.clipped(np.array([1.0, np.inf]), 1).any()
    np.testing.assert_allclose(noise.clipped(np.array([3.0, 4.0]), 1), [0.6, 0.8])


@pytest.mark.parametrize("model", PRIVATE_MODELS)
def test_a_students_gradient_is_bounded_and_owes_nothing_to_classmates(tmp_path, model):
    (everyone,) = generate.course(1, students=12).sites.values()
    curriculum = site_catalogue(everyone, "a")
    setup, progress = counted(
        in_process({"a": everyone}), settings_for(model), curriculum=curriculum
    )
    weights = progress.weights + np.random.default_rng(0).normal(0, 0.3, len(progress.weights))
    full = private_learner(tmp_path, everyone, setup)
    full.load(weights)
    for student in full.examples.students(Role.TRAIN)[-3:]:
        alone = private_learner(
            tmp_path, everyone.where(full.cohort.records.student == student), setup
        )
        alone.load(weights)
        np.testing.assert_allclose(full.gradient(student), alone.gradient(0), atol=1e-7)
        assert 0 < np.linalg.norm(full.gradient(student)) <= MODELS[model].privacy.clip * (1 + 1e-9)


@pytest.mark.parametrize("model", PRIVATE_MODELS)
def test_one_student_moves_what_is_sent_by_no_more_than_the_noise_allows(
    tmp_path, monkeypatch, model
):
    """Each noise draw is set to 0 and then to 1, which shows its scale in what is sent."""
    stacked = answers(12, each=400)
    setup, _ = counted(in_process({"a": stacked}), settings_for(model))

    def sent(attempts, step, draw):
        monkeypatch.setattr(noise, "gaussian", lambda *shape, seed=None: draw(shape))
        earlier = {"counts": setup.counts[:step], "counted": setup.counted[:step]}
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        trainer = private_learner(folder, attempts, Setup(**dict(setup) | earlier))
        arrays = trainer.count().arrays
        # The heavier a table's weight, the less noise it is paid for with.
        names = sorted(arrays.keys() & bounds(model), key=lambda name: -bounds(model)[name].weight)
        return arrays, dict(zip(names, sorted(AuditLog(folder).releases()), strict=True))

    for step in range(len(setup.counts)):
        (whole, paid), (less, _) = (
            sent(attempts, step, np.zeros)
            for attempts in (
                stacked,
                stacked.where(stacked.frame["student"].cat.codes.to_numpy() > 0),
            )
        )
        for name in whole:
            moved = whole[name] - less[name]
            if table := bounds(model).get(name):
                width = len(table.measure)
                units = [
                    sent(stacked, step, lambda size, row=row: np.resize(row, size))[0]
                    for row in np.eye(width)
                ]
                scale = np.array([unit[name][1] - whole[name][1] for unit in units])
                in_noise_units = moved @ np.linalg.pinv(scale)
                np.testing.assert_allclose(in_noise_units @ scale, moved, atol=1e-6)
                assert 0 < np.linalg.norm(in_noise_units) <= (1 + 1e-6) / paid[name].noise
            else:
                assert not moved.any()


def test_a_sum_of_counts_that_is_repeated_sends_the_same_noise_and_pays_once(tmp_path):
    attempts = answers(12)
    setup, _ = counted(in_process({"a": attempts}), settings_for("tutor"))
    trainer = private_learner(
        tmp_path, attempts, Setup(**dict(setup) | {"counts": (), "counted": ()})
    )
    np.testing.assert_equal(trainer.count().arrays, trainer.count().arrays)
    planned = trainer._plan.count._replace(times=len(bounds("tutor")))
    assert epsilon(AuditLog(tmp_path).releases()) == pytest.approx(epsilon([planned]))


def test_an_update_has_the_noise_and_the_sampling_that_were_paid_for(tmp_path, monkeypatch):
    attempts = answers(400, each=2)
    setup, progress = counted(in_process({"a": attempts}), settings_for("dkt"))
    trainer, sampled = private_learner(tmp_path, attempts, setup), []
    task = Train(round=1, weights=progress.weights, validates=True, best_round=0)
    same = np.full(len(task.weights), MODELS["dkt"].privacy.clip / math.sqrt(len(task.weights)))
    monkeypatch.setattr(trainer, "gradient", lambda student: sampled.append(student) or 1e3 * same)

    update = trainer.train(task).arrays["update"]
    headcount, paid = sorted(AuditLog(tmp_path).releases(), reverse=True)
    draws = paid.times * len(trainer.examples.students(Role.TRAIN))
    assert stats.binomtest(len(sampled), draws, paid.rate).pvalue > 1e-8
    step = -update.mean() / (len(sampled) * 1e3 * same[0])
    expected = step * paid.noise * MODELS["dkt"].privacy.clip * math.sqrt(paid.times)
    assert update.std() == pytest.approx(expected, rel=0.03)
    assert (headcount.rate, headcount.times) == (1, 1)

    first, sampled[:] = list(sampled), []
    assert not np.allclose(trainer.train(task).arrays["update"], update)
    assert sampled != first


@pytest.mark.parametrize("model", PRIVATE_MODELS)
def test_a_private_run_releases_no_id_score_or_time_and_selects_its_last_round(tmp_path, model):
    link = private_schools(tmp_path)
    settings = settings_for(model, secure_aggregation=False, personalize="finetune")
    result = train(Remote(link), settings, curriculum=CURRICULUM).result
    assert (result.best_round, result.test, result.programs) == (3, None, 0)
    parts = link.sent("a", SumPart)
    spent = [part.report.epsilon_spent for part in parts]
    assert [part.report for part in parts] == [
        SiteReport(epsilon_spent=value, epsilon_limit=8) for value in spent
    ]
    assert spent == sorted(spent) and 5 < spent[-1] <= 8
    assert spent[-1] == epsilon(AuditLog(tmp_path / "a").releases())
    assert not parts[-1].vector.any() and not parts[-2].vector.any()
    examples, *_, tally = fixedpoint.decode(parts[-3].vector)
    assert examples % 1 and tally == 0
    assert link.sites["a"].models.kept()


def test_a_private_site_declares_nothing_and_trains_beside_open_ones(tmp_path):
    link = private_schools(tmp_path, policy="")
    link.set_policy("a", PRIVATE)
    training = train(Remote(link), settings_for("tutor", exact=True))
    nothing = IdDeclaration(catalogue=Catalogue(), protection="budget")
    assert link.sent("a", IdDeclaration) == [nothing]
    assert training.result.test.predictions > 0
    assert training.rounds[0].sites.keys() == {"a", "b"}


@pytest.mark.parametrize(
    "changes", [{"model": "code-dkt"}, {"personalize": "fedala"}, {"personalize": "fedper"}]
)
def test_what_cannot_be_made_private_is_refused(tmp_path, changes):
    with pytest.raises(NoQuorum) as caught:
        train(Remote(private_schools(tmp_path)), load_settings(**changes), curriculum=CURRICULUM)
    assert set(caught.value.faults.values()) == {Fault.PRIVACY_UNSUPPORTED}


def test_replays_and_restarts_add_up_and_the_site_stops_at_its_limit(tmp_path):
    link = private_schools(tmp_path)
    setup, progress = counted(Remote(link), settings_for("dkt"))
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    request, spent = Contribute(setup="digest", task=task, boxes=None), []
    while isinstance(answer := link.ask("a", request, setup), SumPart):
        spent.append(answer.report.epsilon_spent)
        link.restart("a")
    assert answer == SiteRefusal(fault=Fault.BUDGET_SPENT)
    assert len(spent) >= 3 and (np.diff(spent) > 0).all()
    assert epsilon(AuditLog(tmp_path / "a").releases()) <= 8
    last = Contribute(setup="digest", task=Finish(round=1, weights=task.weights), boxes=None)
    assert isinstance(link.ask("a", last), SumPart)


def test_weights_that_overflow_on_the_data_get_the_usual_answers(tmp_path):
    link = private_schools(tmp_path)
    setup, progress = counted(Remote(link), settings_for("tutor", personalize="auto"))
    huge = np.random.default_rng(0).choice([-1e38, 1e38], len(progress.weights))
    for task in (
        Train(round=1, weights=huge, validates=True, best_round=0),
        Finish(round=1, weights=huge),
    ):
        assert isinstance(
            link.ask("a", Contribute(setup="d", task=task, boxes=None), setup), SumPart
        )
    assert not link.sites["a"].models.kept()


def test_runs_share_one_budget(tmp_path):
    link = private_schools(tmp_path, "privacy = { epsilon = 4.0, epsilon_per_run = 3.0 }")
    remote, spent = Remote(link), []
    with pytest.raises(NoQuorum, match="has spent its privacy budget"):
        for run in range(5):
            setup, progress = counted(remote, settings_for("dkt"), f"run-{run}")
            while not progress.closed:
                progress = rounds.advance(setup, progress, remote).progress
            spent.append(epsilon(AuditLog(tmp_path / "a").releases()))
    assert 2 < spent[0] <= 3 < spent[-1] <= 4


def test_opacus_is_imported_only_where_privacy_is_on():
    check = "import sys, fedtutor_client.privacy.gate; assert 'opacus' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize(
    "changes",
    [{"learning_rate": 0.5}, {"optimizer": "sgd"}, {"local_epochs": 2}, {"batch_size": 7}],
)
def test_a_setting_that_privacy_would_ignore_is_refused(tmp_path, changes):
    with pytest.raises(NoQuorum, match=next(iter(changes))) as caught:
        train(Remote(private_schools(tmp_path)), load_settings(**changes), curriculum=CURRICULUM)
    assert set(caught.value.faults.values()) == {Fault.SETTING_IGNORED}


def test_a_budget_is_spread_evenly_over_the_planned_runs(tmp_path):
    audit_log, scales = AuditLog(tmp_path), []
    budget = Budget(audit_log, Privacy(epsilon=8, runs=12))
    for run in map(str, range(12)):
        scales.append(
            (plan := budget.plan(run, DpWorkload(rounds=30, tables=2, shared=True))).scale
        )
        for release in plan.whole:
            budget.spend(run, release)
    assert max(scales) < 1.1 * min(scales) and 7.9 < budget.spent() <= 8
    with pytest.raises(SiteError, match="has spent"):
        budget.admit("one more")


def sharing_schools(folder, policies):
    link = MemoryLink(folder, {n: answers(8, seed=ord(n), each=2) for n in policies})
    for name, policy in policies.items():
        link.set_policy(name, policy)
    return link


SHARED = "privacy.epsilon = 8.0\nprivacy.shared_noise = true"


def noise_of_each(link, monkeypatch, *, losing=""):
    """The variance that each member adds to one round's sum, in units of the clip."""
    setup, progress = counted(remote := Remote(link), settings_for("dkt"))
    added, contribute = {}, LiveSite.contribute
    monkeypatch.setattr(PrivateTrainer, "gradient", lambda self, student: 0)

    def measured(site, setup, task):
        """A gradient of one clip shows the scale, so that nothing is taken from the plan."""
        parts = []
        for draws, gradient in (np.ones, 0), (np.zeros, MODELS["dkt"].privacy.clip):
            with monkeypatch.context() as patch:
                trainer = site.trainer_for(setup)
                trainer._students  # noqa: B018
                patch.setattr(noise, "gaussian", draws)
                patch.setattr(noise, "uniform", lambda size: np.arange(size))  # The first alone.
                patch.setattr(trainer, "gradient", lambda student, gradient=gradient: gradient)
                patch.setattr(Budget, "spend", lambda *_: None)
                parts.append(contribute(site, setup, task).arrays["update"][0])
        added[site.name] = (parts[0] / parts[1]) ** 2
        return contribute(site, setup, task)

    monkeypatch.setattr(LiveSite, "contribute", measured)
    link.tamper = lose(*((name, "contribute") for name in losing))
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    total = remote.add_up(link.online(), setup, task, quorum=2)
    return {name: added[name] for name in total.reports}


@pytest.mark.parametrize(("colluders", "losing"), [(1, ""), (1, "ij"), (3, "ij"), (2, "ghij")])
def test_a_second_accountant_confirms_shared_noise_less_drop_outs_and_colluders(
    tmp_path, monkeypatch, colluders, losing
):
    policy = f"{SHARED}\nprivacy.colluders = {colluders}"
    link = sharing_schools(tmp_path, dict.fromkeys("abcdefghij", policy))
    added = noise_of_each(link, monkeypatch, losing=losing)
    assert len(added) == 10 - len(losing)
    left = math.sqrt(sum(sorted(added.values())[:-colluders]))
    headcount, paid = sorted(AuditLog(tmp_path / "a").releases(), reverse=True)
    found = reference_epsilon([headcount, (paid.rate, left, 4)])  # Three rounds and a spare one.
    assert found <= 8.001
    if losing == "ij":  # The fewest that the sum may close with, so no noise is to spare.
        assert left == pytest.approx(paid.noise) and found > 7.9


def test_only_the_schools_that_choose_shared_noise_count_on_each_other(tmp_path, monkeypatch):
    stricter = SHARED.replace("8.0", "2.0")
    policies = dict.fromkeys("abc", SHARED) | {"d": stricter, "e": "privacy.epsilon = 8.0"}
    added = noise_of_each(sharing_schools(tmp_path, policies), monkeypatch)
    paid = {name: min(AuditLog(tmp_path / name).releases()) for name in policies}
    assert added["e"] == pytest.approx(paid["e"].noise ** 2)
    # Of the four, one may drop out and one may collude. All add what the strictest needs.
    assert [added[name] for name in "abcd"] == pytest.approx([paid["d"].noise ** 2 / 2] * 4)


def test_shared_noise_on_counts_is_whole_without_the_colluders(tmp_path):
    curriculum = Catalogue(skills={f"unused-{number}": {} for number in range(2000)})
    link = sharing_schools(tmp_path, dict.fromkeys("abcde", f"{SHARED}\nprivacy.colluders = 2"))
    settings, remote = settings_for("recommender"), Remote(link)
    setup, _ = rounds.prepare("run-1", settings, remote, curriculum=curriculum)
    total = remote.add_up(link.online(), setup, CountStatistics(), quorum=2).arrays["skill_answers"]
    paid = min(release.noise for release in AuditLog(tmp_path / "a").releases())
    whole = paid * bounds("recommender")["skill_answers"].norm
    assert total[:, 1].std() == pytest.approx(whole * math.sqrt(5 / 3), rel=0.07)

    setup, _ = rounds.prepare("run-1", settings, remote, curriculum=curriculum)
    link.set_policy("a", "")  # The others rely on its part, so it cannot go on without a budget.
    task = Validate(round=0, weights=np.zeros(1))
    total = remote.add_up(link.online(), setup, task, quorum=2)
    assert total.faults == {"a": Fault.BAD_POLICY}
