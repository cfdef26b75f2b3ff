"""`fedtutor site audit`: what has left this school."""

from typing import Annotated

import typer

from fedtutor.cli import options


def audit(
    folder: options.SiteFolder = options.SITE_FOLDER,
    run: Annotated[str | None, typer.Option(help="Only the messages of this run.")] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Leave out the messages.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show each message that this school has sent, and under which protection."""
