import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor_client.privacy.disclosure import withhold
from fedtutor_common.protocol.messages import ScoreBreakdown, SiteReport, SiteScore
from fedtutor_common.scoring.metrics import measure, tally

METRICS = measure(tally(np.array([0.5]), np.array([1])))


def covered(cells, assignment, first_only):
    return [c for c in cells if assignment in ("all", c[0]) and (c[1] or not first_only)]


def students_in(cells, chosen):
    return len({student for cell in chosen for student in cells[cell]})


def released(cells, min_group=10):
    """The (assignment or "all", first attempts only) of each figure that leaves."""

    def breakdown(name):
        sizes = [students_in(cells, covered(cells, name, first)) for first in (False, True)]
        figures = [SiteScore(metrics=METRICS, students=size) if size else None for size in sizes]
        return ScoreBreakdown(all_attempts=figures[0], first_attempts=figures[1])

    names = sorted({name for name, _ in cells if name})
    report = SiteReport(quality=breakdown("all"), assignments={n: breakdown(n) for n in names})
    report = withhold(report, cells, min_group=min_group)
    assert list(report.assignments) == names
    return {
        (name, first)
        for name, group in ({"all": report.quality} | report.assignments).items()
        for first, figure in ((False, group.all_attempts), (True, group.first_attempts))
        if figure
    }


def test_large_groups_all_leave():
    cells = dict.fromkeys(itertools.product("AB", (True, False)), range(10))
    assert released(cells) == set(itertools.product(("all", "A", "B"), (True, False)))


def test_a_second_assignment_is_withheld_where_subtraction_would_give_the_small_one():
    cells = {("A", True): range(30), ("B", True): range(20), ("C", True): range(9)}
    assert {name for name, _ in released(cells)} == {"all", "A"}


def test_first_attempts_are_withheld_where_few_students_tried_again():
    assert released({(None, True): range(30), (None, False): range(2)}) == {("all", False)}


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["A", "B", "C", None]), st.booleans()),
        st.sets(st.integers(0, 6), min_size=1),
        min_size=1,
    )
)
def test_no_combination_of_released_figures_isolates_a_small_group(cells):
    figures = [covered(cells, *figure) for figure in released(cells, min_group=4)]
    matrix = np.array([[cell in figure for cell in cells] for figure in figures], float)
    for small in map(set, itertools.combinations(range(7), 3)) if figures else ():
        outside = [not cells[cell] <= small for cell in cells]
        # A combination that covered only these students would be zero on every other cell.
        assert np.linalg.matrix_rank(matrix * outside) == np.linalg.matrix_rank(matrix)
