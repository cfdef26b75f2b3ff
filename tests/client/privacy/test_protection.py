"""What the default policy and the default settings let out, through real gates and masks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fedtutor.simulation.training import train
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, typed
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_common.aggregation.statistics import ANSWER_NOISE
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.messages import Count, Declaration, Declare
from fedtutor_common.protocol.metrics import measure, tally
from fedtutor_common.protocol.wire import Part, Refusal
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink, answers, lose

MARKER = "zqxmarker"
SETTINGS = load_settings(model="recommender", recommender={"min_student_answers": 1})
TABLE = "skill_answers"
"""For each skill, its students and its answers."""
SPREAD = 2 * ANSWER_NOISE


def with_rows(attempts, **columns):
    rows = pd.DataFrame({"student": "zed", "correct": True} | columns)
    return replace(attempts, frame=typed(pd.concat([attempts.frame, rows], ignore_index=True)))


def wide(seed, skills=300, students=4):
    """Every student answers every skill once."""
    student, skill = np.divmod(np.arange(students * skills), skills)
    frame = {"student": [f"s{seed}-{n}" for n in student], "skills": [f"k{n:03}" for n in skill]}
    return replace(answers(1), frame=typed(pd.DataFrame(frame | {"correct": True})))


def strict(folder, data, **options):
    return MemoryLink(folder, data, strict=True, **options)


def first_counts(link, run="run-1"):
    remote = Remote(link)
    setup, _ = rounds.prepare(run, SETTINGS, remote)
    return rounds.count(setup, remote).statistics[TABLE][1:]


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


@pytest.mark.slow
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
        answer = link.ask("a", Declare(run="r", settings=settings, ids=True))
        assert answer == Refusal(fault=Fault.NOISE_REQUIRED)


@pytest.mark.parametrize("names", ["abc", "abcdefg"])
def test_the_noise_is_whole_without_one_schools_own_part(tmp_path, names):
    noise = first_counts(strict(tmp_path, {name: wide(name) for name in names})) - 4 * len(names)
    expected = SPREAD * np.sqrt(len(names) / (len(names) - 1))
    assert noise.std() == pytest.approx(expected, rel=0.15)
    assert abs(noise.mean()) < 0.6 and (noise != 0).all()


def test_a_school_that_drops_out_of_a_count_takes_no_noise_with_it(tmp_path):
    link = strict(tmp_path, {name: wide(name) for name in "abcd"})
    setup, _ = rounds.prepare("run-1", SETTINGS, remote := Remote(link))
    link.tamper = lose(("d", "contribute"))
    total = remote.add_up(link.online(), setup, Count(), quorum=3)
    assert (total.arrays[TABLE][1:] - 12).std() == pytest.approx(SPREAD * 1.5**0.5, rel=0.15)


@pytest.mark.slow
def test_a_repeated_run_has_the_same_noise_and_a_changed_row_has_new_noise_from_all(tmp_path):
    link = strict(tmp_path, {name: wide(name) for name in "abcdef"})
    first = first_counts(link)
    link.restart("a")
    np.testing.assert_equal(first_counts(link, "run-2"), first)

    link.data["a"] = with_rows(link.data["a"], skills=[f"k{n:03}" for n in range(250)])
    change = first_counts(link, "run-3") - first
    assert not change[250:].any()
    # Half of the variance is drawn anew, and the difference has that twice.
    assert (change[:250] - 1).std() == pytest.approx(SPREAD * 1.2**0.5, rel=0.15)


def test_a_thin_row_is_withheld_before_it_is_summed(tmp_path, monkeypatch):
    data = {"a": wide("a", students=1), "b": wide("b", students=1), "c": wide("c", 100, 12)}
    link, totals, add_up = strict(tmp_path, data), [], Remote.add_up

    def watched(*arguments, **options):
        totals.append(add_up(*arguments, **options))
        return totals[-1]

    monkeypatch.setattr(Remote, "add_up", watched)
    first_counts(link)
    summed = totals[-1].arrays[TABLE][1:].any(1)
    assert (
        summed[:100].all() and summed[100:].mean() < 0.55
    )  # Two students, and the census's noise.


@pytest.mark.slow
def test_scores_are_noised_but_close_and_only_the_last_leaves_in_the_clear(tmp_path):
    data = {name: answers(90, seed=ord(name), each=40) for name in "abc"}
    data["c"] = answers(30, seed=3)
    roles = {s: Role(n % 3) for each in data.values() for n, s in enumerate(each.ids("student"))}
    link, settings = strict(tmp_path, data, split=Split(fixed=roles)), load_settings(rounds=2)
    done = train(Remote(link), settings)
    scored = [site.learner.predict(Role.TEST) for site in link.sites.values()]
    exact = measure(sum(tally(each.chances, each.labels) for each in scored))
    assert done.result.test.predictions == exact.predictions
    assert 0 < abs(done.result.test.auc - exact.auc) < 0.08
    assert 0 < abs(done.result.test.log_loss - exact.log_loss) < 0.04
    assert len(done.validations) == 3

    *earlier, last = (part.report.quality.all_attempts for part in link.sent("a", Part))
    own = measure(tally(scored[0].chances, scored[0].labels))
    assert not any(earlier) and 0 < abs(last.metrics.log_loss - own.log_loss) < 0.07
    assert done.result.sites["c"].quality.all_attempts is None  # Ten students, but 70 answers.
    assert "masked, shared noise" in {e.protection for e in AuditLog(tmp_path / "a").entries()}

    again = train(Remote(link), settings)
    assert again.result.test == done.result.test
    np.testing.assert_equal(again.model.weights, done.model.weights)


def test_too_few_answers_give_no_score_and_the_last_round(tmp_path):
    link = strict(tmp_path, {name: answers(20, seed=ord(name)) for name in "abc"})
    done = train(Remote(link), load_settings(model="dkt", rounds=2))
    assert (done.result.test, done.validations, done.result.best_round) == (None, [], 2)


def test_a_pair_must_each_consent(tmp_path):
    link = strict(tmp_path, {name: answers(20, seed=ord(name)) for name in "ab"})
    link.set_policy("a", "min_sites = 2")
    with pytest.raises(NoQuorum, match="min_sites"):
        rounds.prepare("run-1", SETTINGS, Remote(link))
    assert not link.sent("b", Part | Declaration)
    link.set_policy("b", "min_sites = 2")
    assert rounds.prepare("run-2", SETTINGS, Remote(link))[0].catalogue.skills
