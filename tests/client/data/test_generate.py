from random import Random

import numpy as np
import pytest
import tree_sitter
import tree_sitter_java

from fedtutor_client.data import generate
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.data.split import Split
from tests.support.exports import assert_same


@pytest.fixture(scope="module")
def schools():
    return generate.schools()


@pytest.fixture(scope="module")
def course():
    return generate.course(2, students=40)


def test_schools_differ_and_each_can_train_and_report(schools):
    frames = [site.frame for site in schools.sites.values()]
    assert len({frame["student"].nunique() for frame in frames}) == 3
    assert np.ptp([frame["correct"].mean() for frame in frames]) > 0.1
    for site in schools.sites.values():
        assert np.bincount(Split().of_students(site.ids("student"))).min() >= 10
        assert site.frame["student"].value_counts().min() >= 50
        assert site.frame["problem"].str[:-3].value_counts().min() >= 100


def test_the_seed_alone_decides():
    first, again, other = (
        generate.schools(count, seed=seed, students=5).sites["alder"]
        for count, seed in ((1, 1), (9, 1), (1, 2))
    )
    assert_same(first, again)
    assert not first.frame.equals(other.frame)


def test_students_learn_with_practice(schools):
    frame = schools.sites["alder"].frame
    turn = frame.groupby(["student", "skills"], observed=True).cumcount()
    assert frame["correct"][turn == 2].mean() > frame["correct"][turn == 0].mean() + 0.04


def test_a_weak_prerequisite_holds_back_success_and_learning():
    outcomes = []
    for division in (0.1, 1.0):
        student = generate.SimulatedStudent(generate.MATHEMATICS, Random(0))
        student.mastery |= {"divide": division, "fractions": 0.2}
        chance = student.chance("fractions-01")
        student.learn("fractions-01")
        outcomes.append((chance, student.mastery["fractions"] - 0.2))
    (weak_chance, weak_gain), (chance, gain) = outcomes
    assert chance > weak_chance + 0.15
    assert gain > 10 * weak_gain


def test_programs_parse_unless_the_compiler_says_otherwise(course):
    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_java.language()))
    frame = course.sites["semester-1"].frame
    broken = frame["code"].map(lambda code: parser.parse(code.encode()).root_node.has_error)
    assert broken.tolist() == frame["error"].str.contains("expected|parsing", na=False).tolist()
    assert 0.03 < (~frame["compiled"]).mean() < 0.3
    assert frame["score"].nunique() > 4
    assert frame["code"].nunique() > 200


def test_written_data_reads_back_and_says_that_it_is_generated(tmp_path, schools, course):
    sites = {"cedar": schools.sites["cedar"], **course.sites}
    for name, path in write_sites(sites, tmp_path).items():
        again = read(path)
        assert_same(again, sites[name])
        assert again.generated
