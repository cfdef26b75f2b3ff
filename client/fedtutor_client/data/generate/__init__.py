"""Generated schools and courses, whose true prerequisites and mastery are known."""

from fedtutor_client.data.generate.mathematics import MATHEMATICS, schools
from fedtutor_client.data.generate.programming import course
from fedtutor_client.data.generate.world import Generated, Student, Subject

__all__ = ["MATHEMATICS", "Generated", "Student", "Subject", "course", "schools"]
