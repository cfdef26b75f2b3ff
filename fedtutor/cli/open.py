"""`fedtutor open`: a school's pages in the browser, with nothing to set up."""

import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from fedtutor.cli import options
from fedtutor_common.errors import FedtutorError

USUAL_PORT = 8470

app = typer.Typer()


@app.command("open")
def open_school(
    folder: options.SiteFolder = options.SITE_FOLDER,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"By default {USUAL_PORT}, or else any free one."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Open the teacher's pages in the browser, and drop your files in there.

    It makes the school's folder if there is none, and needs no federation. It serves this computer
    alone, until interrupted.
    """
    from filelock import FileLock, Timeout

    from fedtutor_common.runtime import children, logs, web
    from fedtutor_common.runtime.files import write_atomically

    children.exit_on_sigterm()
    logs.log_to_stderr()
    from fedtutor_client import backup
    from fedtutor_client.folder import OPEN_ADDRESS_FILE, OPEN_LOCK_FILE, SiteHome
    from fedtutor_client.web.service import admin_token, serving
    from fedtutor_common.runtime.backups import back_up

    def show(address: str) -> None:
        link = web.link(address, admin_token(folder))
        print(f"The school's pages: {link}", flush=True)
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(link,)).start()

    SiteHome.open_or_create(folder)
    try:
        held = FileLock(folder / OPEN_LOCK_FILE).acquire(timeout=0)
    except Timeout:
        if not (folder / OPEN_ADDRESS_FILE).exists():
            raise FedtutorError(f"{folder} is being opened already; try again.") from None
        show((folder / OPEN_ADDRESS_FILE).read_text())
        print("They were open already, in another window.")
        return
    (folder / OPEN_ADDRESS_FILE).unlink(missing_ok=True)
    options.use_one_thread()
    sys.setswitchinterval(0.0005)  # As in `site serve`.
    chosen, save = _usual_or_any() if port is None else port, partial(back_up, backup.SITE, folder)
    with held, serving(folder, port=chosen, back_up=save) as link:
        address = link.partition("?")[0]
        write_atomically(folder / OPEN_ADDRESS_FILE, address.encode())
        show(address)
        print(
            f"Its data is in {folder.resolve()}. Leave this running; Ctrl+C stops it.", flush=True
        )
        threading.Event().wait()


def _usual_or_any() -> int:
    """The same port each time keeps bookmarks and colleagues' links working."""
    with suppress(OSError), socket.create_server(("127.0.0.1", USUAL_PORT)):
        return USUAL_PORT
    return 0
