"""The command line, in this process."""

from functools import cache

import typer
from click.testing import CliRunner

from fedtutor import cli


@cache
def _program():
    return typer.main.get_command(cli.build())


def run(*words, **more):
    return CliRunner().invoke(_program(), list(map(str, words)), catch_exceptions=False, **more)
