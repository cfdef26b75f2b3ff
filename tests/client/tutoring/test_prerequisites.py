from graphlib import TopologicalSorter

import numpy as np
import pytest

from fedtutor_client.data import generate
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.tutoring.course import prerequisites
from fedtutor_client.tutoring.school import School
from tests.support.tutoring import CURRICULUM, table


def count(attempts):
    return School(None, attempts).snapshot.totals.pairs


def test_the_table_of_one_student_by_hand():
    # Success is 1 on b and 1/5 on a, whose sixth answer is too late to count. The mean is 3/5.
    skills = [f"a{SKILL_SEPARATOR}b", "b", *"aaaaaa"]
    attempts = table(student="ann", skills=skills, correct=[c == "1" for c in "01100001"])
    found = count(attempts)
    assert found[1, 0] == pytest.approx([1, 0.4, -0.4, -0.16], abs=1e-3)
    assert found[0, 0] == pytest.approx([1, -0.4, -0.4, 0.16], abs=1e-3)
    assert not found[0, 1].any()


def planted(skill):
    direct = CURRICULUM.skills[skill].prerequisites
    return set(direct).union(*map(planted, direct))


def test_most_of_the_strongest_links_are_planted_and_none_loops():
    total = sum(map(count, generate.schools(3, seed=200).sites.values()))
    found = prerequisites.infer_prerequisites(total, sorted(CURRICULUM.skills))
    assert sum(link.prerequisite in planted(link.skill) for link in found[:10]) >= 8
    graph = TopologicalSorter()
    for link in found:
        graph.add(link.skill, link.prerequisite)
    graph.prepare()


def test_an_order_of_teaching_alone_suggests_few_links():
    rng, skills = np.random.default_rng(0), list(CURRICULUM.skills)
    students = np.repeat(np.arange(400), 5 * len(skills))
    order = np.argsort(np.arange(len(skills)) + rng.normal(0, 3, (400, len(skills))))
    attempts = table(
        student=students.astype(str),
        skills=np.repeat(np.array(skills)[order], 5),
        correct=rng.random(len(students)) < rng.uniform(0.3, 0.9, 400)[students],
    )
    assert len(School(None, attempts).hypotheses()) == 0
