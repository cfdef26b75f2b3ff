"""`fedtutor site serve` and `fedtutor site token`."""

import sys
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from fedtutor.cli import options, teach
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import is_loopback


def serve(
    folder: options.SiteFolder = options.SITE_FOLDER,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8470,
    certificate: Annotated[Path | None, typer.Option(help="A PEM certificate, for HTTPS.")] = None,
    key: Annotated[Path | None, typer.Option(help="The certificate's private key.")] = None,
    plain_http: Annotated[
        bool,
        typer.Option(
            "--plain-http", help="No certificate off loopback: behind a proxy, or in a container."
        ),
    ] = False,
    curriculum: options.Curriculum = None,
    resources: teach.Resources = None,
    roster: teach.Roster = None,
) -> None:
    """Serve the teacher's pages and the API for a learning platform, until interrupted."""
    from fedtutor_common.runtime import children, logs

    if not (is_loopback(host) or certificate or plain_http):
        raise InputError(
            f"On {host}, tokens and students' results would cross the network unencrypted; "
            "give --certificate and --key, or --plain-http if something else protects them."
        )
    children.exit_on_sigterm()
    logs.log_to_stderr()
    from fedtutor_client.backup import SITE
    from fedtutor_client.web.service import admin_token, serving
    from fedtutor_common.runtime.backups import back_up

    options.use_one_thread()
    # Each time that a read needs the interpreter back, a busy thread may keep it for this long.
    sys.setswitchinterval(0.0005)
    with serving(
        folder,
        host=host,
        port=port,
        certificate=certificate,
        key=key,
        curriculum=curriculum,
        resources=resources,
        roster=roster,
        back_up=partial(back_up, SITE, folder),
    ) as link:
        print(f"Teacher page: {link}")
        print("It shows every class, and changes nothing.")
        print(f"School's page: {link.partition('?')[0]}school?token={admin_token(folder)}")
        print("It makes teachers' links, adds files, and exports or erases a student.")
        print(f"API description: {link.replace('/?', '/openapi.json?')}", flush=True)
        threading.Event().wait()


def token(
    name: Annotated[str | None, typer.Argument(help="Whose it is. Without it, list them.")] = None,
    classes: Annotated[
        list[str] | None, typer.Option("--class", help="A class that this teacher may read.")
    ] = None,
    edit: Annotated[
        bool, typer.Option("--edit", help="The teacher may also add files and make changes.")
    ] = False,
    platform: Annotated[
        bool, typer.Option("--platform", help="It may read, record and erase any student.")
    ] = False,
    send: Annotated[
        bool, typer.Option("--send", help="It may send answers, and read or erase nothing.")
    ] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="End the token of this name.")] = False,
    folder: options.SiteFolder = options.SITE_FOLDER,
) -> None:
    """Give a teacher or a platform access. The token is shown once, and replaces NAME's last."""
    if bool(classes) + platform + send + revoke != bool(name):
        raise InputError("Give a NAME with one of --class, --send, --platform and --revoke.")
    if edit and not classes:
        raise InputError("--edit is for a teacher's token; give it with --class.")
    from fedtutor_client.folder import SiteHome
    from fedtutor_client.web.tokens import Tokens

    with closing(Tokens(SiteHome(folder).folder)) as tokens:
        if not name:
            for owner, grant in tokens.listed().items():
                verb, own = "edits" if grant.edits else "reads", sorted(grant.classes or ())
                scope = f"{verb} {', '.join(own)}" if own else "platform"
                print(f"{owner}: {'sends' if grant.only_sends else scope}")
            if not tokens.listed():
                typer.echo(
                    "No tokens yet. Give a NAME with --class, --send or --platform.", err=True
                )
        elif revoke:
            tokens.revoke(name)
        else:
            print(tokens.issue(name, None if platform else classes or (), edits=edit))
