"""`finetune` and `auto`, and the optimiser beneath all training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data.split import Role, Split
from fedtutor_client.estimation.federation import QUESTIONS
from fedtutor_client.scoring.predictions import predict_held_out
from fedtutor_client.statistics.contract import count_stage
from fedtutor_client.training.loop import Optimizer
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS
from tests.support.small_course import quick_settings

ODD_ONE = "semester-2"


def run(model, personalize, validation):
    """At one site every training answer is wrong, and every validation answer is `validation`."""
    sites = dict(semesters())
    roles = {s: Role(n % 3) for site in sites.values() for n, s in enumerate(site.ids("student"))}
    frame = sites[ODD_ONE].frame
    validates = frame["student"].map(roles).to_numpy() == Role.VALIDATION
    if validation is None:
        roles |= dict.fromkeys(frame["student"][validates], Role.TEST)
    sites[ODD_ONE] = replace(
        sites[ODD_ONE], frame=frame.assign(correct=validates & bool(validation))
    )
    backend = in_process(sites, Split(fixed=roles))
    training = train(backend, quick_settings(model, personalize=personalize))
    own = backend.sites[ODD_ONE].store.model.weights
    differs = any((own[name] != shared).any() for name, shared in training.model.weights.items())
    return training.result.sites[ODD_ONE].personalised, differs, training.model.weights


# `tutor` follows a student who is always right whatever it was tuned on, so it is not worse there.
@pytest.mark.parametrize(
    ("model", "validation", "kept"),
    [("tutor", False, True), ("dkt", False, True), ("dkt", True, False)],
)
def test_auto_keeps_its_own_model_only_if_the_validation_students_agree(model, validation, kept):
    assert run(model, "auto", validation)[:2] == (kept, kept)


def test_auto_without_validation_students_uses_the_shared_model():
    assert run("tutor", "auto", None)[:2] == (False, False)


def test_finetune_does_not_ask_and_changes_nothing_that_is_shared():
    personalised, differs, shared = run("tutor", "finetune", True)
    assert personalised and differs
    np.testing.assert_equal(shared, run("tutor", "none", True)[2])


def test_a_sites_own_tutor_holds_the_other_sites_evidence_and_the_run_keeps_the_whole():
    backend = in_process(semesters())
    shared = train(backend, quick_settings("tutor", personalize="finetune")).model.statistics
    site = backend.sites[ODD_ONE]
    trainer, stored = site.trainer, site.store.model
    others = backend.sites["semester-1"].trainer
    others = count_stage(others.model.needed_statistics(), 0, others.cohort, {})[QUESTIONS]
    common = shared[QUESTIONS][:, 0] > 0
    np.testing.assert_allclose(stored.statistics[QUESTIONS][common], others[common], atol=1e-3)
    np.testing.assert_equal(trainer.model.statistics, shared)
    np.testing.assert_equal(
        predict_held_out(ODD_ONE, semesters()[ODD_ONE], stored, Split()).chances,
        trainer.predict(Role.TEST).chances,
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS.built_in)
def test_auto_works_for_every_model(model):
    result = train(in_process(semesters()), quick_settings(model, personalize="auto")).result
    assert all(report.personalised is not None for report in result.sites.values())
    assert result.test.predictions


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.AdamW), ("sgd", torch.optim.SGD)])
def test_the_optimiser_takes_the_steps_that_torchs_does(name, kind):
    ours, theirs = (torch.nn.Parameter(torch.linspace(-1, 2, 7)) for _ in range(2))
    settings = load_settings(optimizer=name, learning_rate=0.1, weight_decay=0.2)
    for weights, optimizer in (
        (ours, Optimizer([ours], settings)),
        (theirs, kind([theirs], lr=0.1, weight_decay=0.2)),
    ):
        for _ in range(5):
            optimizer.zero_grad()
            weights.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
