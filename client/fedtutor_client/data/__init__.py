"""Exports in, one table of attempts out."""

from fedtutor_client.data import generate, partition
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.reading import check, read
from fedtutor_client.data.summary import summarise
from fedtutor_client.data.table import Attempts
from fedtutor_client.data.writing import write, write_curriculum, write_sites

__all__ = [
    "Attempts",
    "ReadOptions",
    "check",
    "generate",
    "partition",
    "read",
    "summarise",
    "write",
    "write_curriculum",
    "write_sites",
]
