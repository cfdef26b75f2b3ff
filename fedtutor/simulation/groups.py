"""The figures of fairness where all the data is at hand. Like every score here, they are exact."""

from collections.abc import Iterable, Sequence

from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.groups import group_table
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.tutoring.classes.listed_students import students_listed_for_attention
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.fairness import GroupFigures, group_figures


def summed_groups(
    names: Sequence[str], sites: Iterable[tuple[Attempts, Predictions, ModelFile]]
) -> tuple[GroupFigures, ...]:
    """Each site has its answers, its test predictions and the model that its teachers would get."""
    tables = (
        [group_table(names, *site, students_listed_for_attention) for site in sites]
        if names
        else []
    )
    return group_figures(names, sum(tables[1:], tables[0])) if tables else ()
