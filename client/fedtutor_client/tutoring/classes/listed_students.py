"""Finds the students whom a model would put on the attention lists, for the fairness figures."""

from fedtutor_client.data.table import Attempts
from fedtutor_client.tutoring.school import School
from fedtutor_common.protocol.modelfile import ModelFile


def students_listed_for_attention(model: ModelFile, attempts: Attempts) -> set[str]:
    """Return the students who would be listed if `attempts` were all of the school's answers."""
    with School(model, attempts) as school:
        return {each.student for each in school.attention() if each.listed}
