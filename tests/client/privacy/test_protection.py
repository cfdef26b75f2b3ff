"""What the default policy and the default settings let out, through real gates and masks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedtutor.simulation.training import train
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, typed
from fedtutor_client.models.building import build
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.messages import DeclareIds, IdDeclaration
from fedtutor_common.protocol.wire import SiteRefusal, SumPart
from fedtutor_common.scoring.metrics import BINS, TALLY_SIZE, measure, tally
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink, answers

pytestmark = pytest.mark.slow

MARKER = "zqxmarker"
SETTINGS = load_settings(model="recommender", recommender={"min_student_answers": 1})


def with_rows(attempts, **columns):
    rows = pd.DataFrame({"student": "zed", "correct": True} | columns)
    return replace(attempts, frame=typed(pd.concat([attempts.frame, rows], ignore_index=True)))


def wide(seed, skills=300, students=8):
    """Every student answers every skill once."""
    student, skill = np.divmod(np.arange(students * skills), skills)
    frame = {"student": [f"s{seed}-{n}" for n in student], "skills": [f"k{n:03}" for n in skill]}
    return replace(answers(1), frame=typed(pd.DataFrame(frame | {"correct": True})))


def strict(folder, data, **options):
    return MemoryLink(folder, data, strict=True, **options)


@pytest.mark.parametrize("model", ["tutor", "dkt"])
def test_what_only_one_school_has_is_in_no_message(tmp_path, model):
    data = {name: answers(20, seed=ord(name)) for name in "abc"}
    local = f"{LOCAL_PREFIX}{MARKER} quiz/Q. 1"
    own = {"problem": [MARKER, local, "ab"], "skills": [f"{MARKER}-skill", "k0", "k0"]}
    data["a"] = with_rows(data["a"], **own, assignment=f"{MARKER} quiz")
    data["b"] = with_rows(data["b"], problem=["ab", local], skills="k0")
    data["a"].skill_names.update({"k0": MARKER, "k1": "Angles"})
    data["c"].skill_names.update({"k1": "Angles"})
    link = strict(tmp_path, data)
    catalogue = train(Remote(link), load_settings(model=model, rounds=1)).model.info.catalogue
    assert list(catalogue.problems) == ["ab", *(f"p{n}" for n in range(8))]
    assert [skill.name for skill in catalogue.skills.values()] == [None, "Angles", None, None]
    assert MARKER.encode() not in b"".join(sent for _, sent in link.requests + link.replies)


@pytest.mark.parametrize("model", ["tutor", "dkt"])
def test_many_own_questions_cost_nothing_in_a_round(tmp_path, model):
    def bytes_of_a_round(own):
        data = {name: answers(20, seed=ord(name)) for name in "abc"}
        for name in data if own else ():
            ids = [f"{name}-{number}" for number in range(own)]
            students = [f"z{number // 100:03}" for number in range(own)]
            data[name] = with_rows(data[name], problem=ids, skills=ids, student=students)
        settings = load_settings(model=model, rounds=1, tracing={"hidden_size": 2})
        done = train(Remote(strict(tmp_path / str(own), data)), settings)
        assert len(done.model.info.catalogue.problems) == 8
        return sum(site.bytes_up + site.bytes_down for site in done.rounds[0].sites.values())

    assert bytes_of_a_round(2000) == pytest.approx(bytes_of_a_round(0), rel=0.01)


def test_schools_with_nothing_in_common_still_train(tmp_path):
    data = {name: wide(name, skills=3) for name in "abc"}
    for name, attempts in data.items():
        attempts.frame["skills"] = attempts.frame["skills"].cat.rename_categories(name.__add__)
    done = train(Remote(strict(tmp_path, data)), load_settings(rounds=1))
    assert not done.model.info.catalogue.skills and done.result.rounds == 1


def test_a_school_names_no_id_that_has_not_been_sifted(tmp_path):
    link = strict(tmp_path, {"a": answers(20)})
    for settings in SETTINGS, SETTINGS.changed(exact=True):
        answer = link.ask("a", DeclareIds(run="r", settings=settings, ids=True))
        assert answer == SiteRefusal(fault=Fault.NOISE_REQUIRED)


@pytest.mark.parametrize("model", ["tutor", "dkt", "recommender"])
def test_a_skill_of_a_few_students_at_each_school_keeps_its_untrained_weights(tmp_path, model):
    data = {name: answers(20, seed=ord(name)) for name in "abc"}
    for name, attempts in data.items():
        data[name] = with_rows(attempts, student=attempts.ids("student")[:4], skills="rare")
    everyone = Split(fixed={s: Role.TRAIN for each in data.values() for s in each.ids("student")})
    limits = {"min_student_answers": 1, "min_skill_answers": 1}
    settings = load_settings(model=model, rounds=2, recommender=limits)
    shared = train(Remote(strict(tmp_path, data, split=everyone)), settings).model
    start, catalogue = build(settings, shared.info.catalogue), shared.info.catalogue
    for name in start.by_skill:
        moved = (shared.weights[name] != start.arrays()[name]).reshape(catalogue.skill_rows, -1)
        assert moved.any(1).tolist() == [False, *(skill != "rare" for skill in catalogue.skills)]


def test_new_answers_change_nothing_that_leaves_until_five_students_have_some(tmp_path):
    data = {name: answers(20, seed=ord(name)) for name in "abc"}
    data["b"] = with_rows(data["b"], problem=["only b"])
    link = strict(tmp_path, data)

    def problems_with(students, run):
        link.data["a"] = with_rows(answers(20, seed=ord("a")), student=students, problem="only b")
        return rounds.prepare(run, load_settings(), Remote(link))[0].catalogue.problems

    assert "only b" not in problems_with([], "run-1")
    assert "only b" not in problems_with(list("vwxy"), "run-2")
    assert "only b" in problems_with(list("vwxyz"), "run-3")


def test_scores_are_close_to_exact_and_only_the_last_leaves_in_the_clear(tmp_path):
    data = {name: answers(45, seed=ord(name), each=40) for name in "abc"}
    data["c"] = answers(27, seed=3)
    roles = {s: Role(n % 3) for each in data.values() for n, s in enumerate(each.ids("student"))}
    link, settings = strict(tmp_path, data, split=Split(fixed=roles)), load_settings(rounds=2)
    done = train(Remote(link), settings)
    scored = [site.trainer.predict(Role.TEST) for site in link.sites.values()]
    exact = measure(sum(tally(each.chances, each.labels) for each in scored))
    for figure in "auc", "accuracy", "log_loss":
        assert 0 < abs(getattr(done.result.test, figure) - getattr(exact, figure)) < 0.007
        assert 0.01 < done.result.test.margin(figure) < 0.1
    assert [each.round for each in done.validations if each.metrics.auc_margin] == [0, 1, 2]

    *earlier, last = (part.report.quality.all_attempts for part in link.sent("a", SumPart))
    own = measure(tally(scored[0].chances, scored[0].labels))
    assert not any(earlier) and 0 < abs(last.metrics.log_loss - own.log_loss) < 0.015
    assert done.result.sites["c"].quality.all_attempts is None  # It has nine test students.
    assert "masked, shared noise" in {e.protection for e in AuditLog(tmp_path / "a").entries()}


@pytest.mark.parametrize(("each", "chooses"), [(8, False), (40, True)])
def test_too_few_students_give_no_score_but_enough_answers_choose_a_round(
    tmp_path, monkeypatch, each, chooses
):
    data = {name: answers(12, seed=ord(name), each=each) for name in "abc"}
    roles = [Role.VALIDATION, Role.TEST, *[Role.TRAIN] * 10]
    fixed = {s: r for d in data.values() for s, r in zip(d.ids("student"), roles, strict=True)}
    tallies, add_up = [], Remote.add_up

    def watched(*arguments, **options):
        total = add_up(*arguments, **options)
        tallies.append(total.arrays.get("tally", np.zeros(TALLY_SIZE)))
        return total

    monkeypatch.setattr(Remote, "add_up", watched)
    link = strict(tmp_path, data, split=Split(fixed=fixed))
    done = train(Remote(link), load_settings(model="dkt", rounds=4))
    assert (done.result.test, done.validations) == (None, [])
    assert np.any(tallies) == chooses and (chooses or done.result.best_round == 4)
    assert all(np.ptp(total[:BINS]) == 0 for total in tallies)  # No chance can be read from them.


def test_a_pair_must_each_consent(tmp_path):
    link = strict(tmp_path, {name: answers(20, seed=ord(name)) for name in "ab"})
    link.set_policy("a", "min_sites = 2")
    with pytest.raises(NoQuorum, match="min_sites"):
        rounds.prepare("run-1", SETTINGS, Remote(link))
    assert not link.sent("b", SumPart | IdDeclaration)
    link.set_policy("b", "min_sites = 2")
    assert rounds.prepare("run-2", SETTINGS, Remote(link))[0].catalogue.skills
