import errno
import json
import re

import msgpack
import numpy as np
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from fedtutor.cli.audit import audit
from fedtutor.simulation.training import train
from fedtutor_client.data.split import Role, Split
from fedtutor_client.folder import POLICY_FILE
from fedtutor_client.privacy import policy
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.privacy.policy import Policy
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    CountStatistics,
    DeclareIds,
    Setup,
    Train,
    Validate,
)
from fedtutor_common.protocol.transport import fingerprint, public_pem
from fedtutor_common.protocol.wire import Contribute, ReplyEnvelope, SiteRefusal, SumPart
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink, answers, prepared


def schools(folder, students=20, names="abc", **options):
    return MemoryLink(folder, {n: answers(students, seed=ord(n)) for n in names}, **options)


def unmasked(link, site, setup, task):
    return link.ask(site, Contribute(setup=setup.digest, task=task, boxes=None), setup)


@pytest.mark.parametrize(
    ("rules", "settings", "fault"),
    [
        ("", {"secure_aggregation": False}, Fault.MASKING_REQUIRED),
        ('models = ["dkt"]', {}, Fault.MODEL_NOT_ALLOWED),
        ("", {"rounds": 1001}, Fault.TOO_MUCH_WORK),
        ("", {"threads": 200}, Fault.TOO_MUCH_WORK),
        ("limits.epochs = 3", {"local_epochs": 4}, Fault.TOO_MUCH_WORK),
        ("limits.parameters = 100", {}, Fault.TOO_MUCH_WORK),
        ("min_sites = 4", {}, Fault.TOO_FEW_SITES),
        ('peers = ["the north school"]', {}, Fault.BAD_POLICY),
        ("min_sites = 1", {}, Fault.BAD_POLICY),
    ],
)
def test_a_refusal_reaches_the_coordinator_with_its_reason(tmp_path, rules, settings, fault):
    link = schools(tmp_path)
    for site in link.members():
        link.set_policy(site, rules)
    with pytest.raises(NoQuorum, match=re.escape(fault.explanation)) as caught:
        train(Remote(link), load_settings(**settings))
    assert caught.value.faults == dict.fromkeys("abc", fault)
    assert not link.sent("a", SumPart)


def test_an_unmasked_part_is_refused_whatever_the_settings_claim(tmp_path):
    link = schools(tmp_path)
    _, setup, progress = prepared(link)
    task = Train(round=1, weights=progress.weights, validates=True, best_round=0)
    assert unmasked(link, "a", setup, task) == SiteRefusal(fault=Fault.MASKING_REQUIRED)


def test_a_huge_model_is_refused_without_being_built(tmp_path):
    settings = load_settings(model="dkt", tracing={"hidden_size": 2048})
    catalogue = Catalogue(skills={str(skill): {} for skill in range(6000)})
    answer = schools(tmp_path).ask(
        "a", BuildInitialModel(run="r", settings=settings, catalogue=catalogue)
    )
    assert answer == SiteRefusal(fault=Fault.TOO_MUCH_WORK)


def test_a_tensor_that_the_model_does_not_share_is_refused(tmp_path):
    link = schools(tmp_path, policy="allow_unmasked = true")
    _, setup, progress = prepared(link, model="recommender")
    weights = setup.blueprint.weights | {"students.weight": (21, 10)}
    greedy = Setup(**dict(setup) | {"blueprint": dict(setup.blueprint) | {"weights": weights}})
    longer = Train(round=1, weights=np.r_[progress.weights, [0] * 210], validates=0, best_round=0)
    for asked, task in ((greedy, longer), (setup, longer), (setup, CountStatistics())):
        assert unmasked(link, "a", asked, task) == SiteRefusal(fault=Fault.TENSOR_NOT_SHARED)


@pytest.mark.parametrize("held_out", [9, 10])
def test_a_figure_needs_ten_students_but_fewer_still_count_in_a_masked_sum(tmp_path, held_out):
    roles = {
        f"s{ord(site)}-{n:04}": Role.VALIDATION if n < held_out else Role.TRAIN
        for site in "ab"
        for n in range(20)
    }
    link = schools(tmp_path, names="ab", policy="allow_unmasked = true", split=Split(fixed=roles))
    remote, setup, progress = prepared(link)
    step = rounds.advance(setup, progress, remote)
    assert step.validation.metrics.predictions == 2 * held_out * 7
    assert (step.round.sites["a"].report.quality.all_attempts is None) == (held_out == 9)
    part = unmasked(link, "a", setup, Validate(round=0, weights=progress.weights))
    assert part.vector.any() == (held_out == 10)


def test_a_school_of_nine_sends_nothing_unmasked(tmp_path):
    link = schools(tmp_path, students=9, policy="allow_unmasked = true")
    _, setup, progress = prepared(link)
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    assert unmasked(link, "a", setup, task) == SiteRefusal(fault=Fault.GROUP_TOO_SMALL)


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (KeyError("Ada Lovelace"), Fault.INTERNAL),
        (InputError("Row 3 names Ada Lovelace"), Fault.BAD_DATA),
        (OSError(errno.ENOSPC, "Ada Lovelace"), Fault.DISK_FULL),
    ],
)
def test_a_failure_leaves_as_a_code_and_its_text_stays(tmp_path, caplog, error, fault):
    class Failing(dict):
        def __getitem__(self, site):
            raise error

    link = MemoryLink(tmp_path, Failing(a=None))
    answer = link.ask("a", DeclareIds(run="r", settings=load_settings(), ids=False))
    assert answer == SiteRefusal(fault=fault)
    assert "Ada Lovelace" in caplog.text


def test_any_bytes_get_a_refusal(tmp_path):
    gate = schools(tmp_path, names="a").gates["a"]
    envelope = {"protocol": ReplyEnvelope.model_fields["protocol"].default}
    bodies = st.fixed_dictionaries({"kind": st.sampled_from(["declare", "share", "unmask", "x"])})

    @given(st.binary() | bodies.map(lambda body: msgpack.packb(envelope | {"body": body})))
    def refused(request):
        assert ReplyEnvelope.from_bytes(gate.handle(request)).body == SiteRefusal(
            fault=Fault.BAD_MESSAGE
        )

    refused()
    other = gate.handle(msgpack.packb({"protocol": "fedtutor/99.0", "news": 1}))
    assert ReplyEnvelope.from_bytes(other).body == SiteRefusal(fault=Fault.OTHER_VERSION)


def test_nothing_leaves_that_cannot_be_logged(tmp_path):
    link = schools(tmp_path, names="a")
    link.gates["a"]._audit_log.close()
    assert isinstance(
        link.ask("a", DeclareIds(run="r", settings=load_settings(), ids=False)), SiteRefusal
    )


def test_the_audit_log_has_every_message(tmp_path):
    link = schools(tmp_path, students=150, names="ab")
    remote, setup, progress = prepared(link)
    rounds.advance(setup, progress, remote)
    entries = list(AuditLog(tmp_path / "a").entries())
    assert [entry.bytes for entry in entries] == [len(r) for site, r in link.replies if site == "a"]
    part = next(entry for entry in entries if entry.kind == "part")
    assert sum(np.prod(shape) for shape in part.tensors.values()) == len(
        link.sent("a", SumPart)[0].vector
    )
    assert part.figures == link.sent("a", SumPart)[0].report

    app = typer.Typer()
    app.command()(audit)
    shown = CliRunner().invoke(app, ["--dir", str(tmp_path / "a")]).output
    assert f"to hub:9092, run run-1: part of train-1 ({part.bytes:,} bytes; masked)" in shown
    assert f"overall: {part.figures.quality.all_attempts.students} students" in shown
    assert "update/lstm.weight_hh_l0[16, 4]" in shown
    assert f"b, fingerprint {fingerprint(public_pem(link.keys['b']))}" in shown
    listed = CliRunner().invoke(app, ["--dir", str(tmp_path / "a"), "--json"]).output
    assert len(json.loads(listed)["messages"]) == len(entries)
    assert isinstance(CliRunner().invoke(app, ["--dir", str(tmp_path)]).exception, InputError)


def test_the_template_states_the_defaults_and_replaces_no_policy(tmp_path):
    policy.write_default(tmp_path)
    assert Policy.load(tmp_path) == Policy()
    path = tmp_path / POLICY_FILE
    path.write_text(re.sub(r"(?m)^# (\w+ = |\[)", r"\1", path.read_text()))
    policy.write_default(tmp_path)
    stated = Policy.load(tmp_path)
    assert stated.privacy.epsilon == 8
    assert stated.model_copy(update={"peers": None, "privacy": None}) == Policy()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("min_gruop = 5", "did you mean 'min_group'"),
        ('allow_unmasked = "no"', "allow_unmasked"),
        ("[limits]\nepsilon = 8.0", r"belongs under \[privacy\]"),
        ("[privacy]", "'privacy.epsilon' is missing"),
        ('models = ["tutr"]', "not installed"),
    ],
)
def test_a_mistake_in_the_policy_stops_the_site_from_starting(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        schools(tmp_path, policy=text)
