"""Generated schools and courses, whose true prerequisites and mastery are known."""

from fedtutor_client.data.generate.mathematics import MATHEMATICS, schools
from fedtutor_client.data.generate.programming import course
from fedtutor_client.data.generate.simulated_student import (
    GeneratedSites,
    SimulatedStudent,
    Subject,
)

__all__ = ["MATHEMATICS", "GeneratedSites", "SimulatedStudent", "Subject", "course", "schools"]
