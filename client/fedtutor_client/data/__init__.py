"""Reads an export into one table of attempts. The names here are the documented interface."""

from fedtutor_client.data import generate
from fedtutor_client.data.clarification import Clarification, Refusal
from fedtutor_client.data.exports import partition
from fedtutor_client.data.exports.reading import check, read
from fedtutor_client.data.exports.summary import summarise
from fedtutor_client.data.exports.tagging import write_skills
from fedtutor_client.data.exports.writing import write, write_curriculum, write_sites
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.table import Attempts

__all__ = [
    "Attempts",
    "Clarification",
    "ReadOptions",
    "Refusal",
    "check",
    "generate",
    "partition",
    "read",
    "summarise",
    "write",
    "write_curriculum",
    "write_sites",
    "write_skills",
]
