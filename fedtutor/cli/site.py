"""`fedtutor site`: a school joins a federation, checks its set-up and takes part."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.audit import audit
from fedtutor.cli.compare import compare_at_school
from fedtutor.cli.models import accept, models, promote, rollback
from fedtutor.cli.platforms import follow, lti
from fedtutor.cli.reading import with_read_options
from fedtutor.cli.serve import serve, token
from fedtutor.cli.site_report import export, report
from fedtutor_common.errors import FedtutorError

if TYPE_CHECKING:
    from fedtutor_client.data.options import ReadOptions

app = typer.Typer(help="Take part in a federation, as a school.", no_args_is_help=True)


@app.command()
@with_read_options
def join(
    invitation: Annotated[
        Path, typer.Argument(help="The file that the coordinator sent, or - for standard input.")
    ],
    data: Annotated[
        Path | None,
        typer.Argument(help="The school's export: a file or a folder. It may have no answers yet."),
    ] = None,
    by_hand: Annotated[
        bool, typer.Option("--promote-by-hand", help="No model reaches teachers until you say so.")
    ] = False,
    proxy: Annotated[
        str | None, typer.Option(help="http://HOST:PORT. The default is HTTPS_PROXY.")
    ] = None,
    folder: options.SiteFolder = options.SITE_FOLDER,
    *,
    reading: "ReadOptions",
) -> None:
    """Join with an invitation: make the school's key, and show its fingerprint."""
    from fedtutor_client.connection import joining

    home, state = joining.join(
        joining.read_invitation(invitation),
        folder,
        data=data and data.absolute(),
        promote="by hand" if by_hand else None,
        proxy=proxy,
        read=reading.model_dump(exclude_defaults=True),
    )
    print(f"{home.name} has joined {home.coordinator.address}. Its folder is {folder}.")
    print(f"Fingerprint: {home.fingerprint}")
    if home.config.data is None:
        print("It has no export, and uses what its teachers add and its platforms send.")
    if state != "approved":
        print("Give the fingerprint to the coordinator, who then approves the school.")
    print("Next, run `fedtutor site check` and `fedtutor site start`.")


@app.command()
def check(folder: options.SiteFolder = options.SITE_FOLDER, json: options.Json = False) -> None:
    """Test the way to the coordinator, the approval and the data. No record is sent."""
    from dataclasses import asdict

    from fedtutor_client.connection import check as checking
    from fedtutor_client.folder import SiteHome

    findings = []
    for finding in checking.check(SiteHome(folder)):
        findings.append(finding)
        if not json:
            print(
                f"{'FAIL' if finding.remedy else 'ok':5}{finding.subject:13}{finding}", flush=True
            )
    failed = [finding.subject for finding in findings if finding.remedy]
    if json:
        options.print_json({"ok": not failed, "checks": [asdict(each) for each in findings]})
    if failed:
        raise FedtutorError(f"This site is not ready: {', '.join(failed)}.")


@app.command()
def start(folder: options.SiteFolder = options.SITE_FOLDER) -> None:
    """Stay connected to the coordinator, and train when it asks, until interrupted."""
    from fedtutor_common.runtime import children, logs

    children.exit_on_sigterm()
    logs.log_to_stderr()
    from fedtutor_client.connection import agent
    from fedtutor_client.folder import SiteHome

    agent.start(SiteHome(folder))


for command in models, promote, rollback, accept, audit, report, export, serve, token, lti, follow:
    app.command()(command)
app.command("compare")(compare_at_school)
