"""Whom a model would put on the attention lists, for the figures of fairness."""

from fedtutor_client.data.table import Attempts
from fedtutor_client.tutoring.school import School
from fedtutor_common.protocol.modelfile import ModelFile


def listed_by(model: ModelFile, attempts: Attempts) -> set[str]:
    """The students whom teachers would be shown, if these were all of the school's answers."""
    with School(model, attempts) as school:
        return {each.student for each in school.attention() if each.listed}
