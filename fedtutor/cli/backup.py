"""`backup` and `restore`, under both `fedtutor site` and `fedtutor server`."""

import glob
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options, server, site
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_common.runtime.backups import FolderKind

Target = Annotated[
    Path | None,
    typer.Argument(
        metavar="[FILE]",
        help="The zip file to write, or - for standard output. By default, a new dated one.",
    ),
]
Source = Annotated[
    Path, typer.Argument(metavar="FILE", help="The backup, or - for standard input.")
]


@site.app.command("backup")
def site_backup(
    file: Target = None,
    folder: options.SiteFolder = options.SITE_FOLDER,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Copy the site's folder into one file, also while it runs. It holds student data."""
    from fedtutor_client.backup import SITE
    from fedtutor_client.folder import SiteHome

    _back_up(SITE, SiteHome(folder).folder, file, force=force, json=json)


@site.app.command("restore")
def site_restore(
    file: Source,
    folder: options.SiteFolder = options.SITE_FOLDER,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Put a backup back. Erasures, answers, tokens and the privacy spent stay as they are now."""
    from fedtutor_client.backup import SITE

    _restore(SITE, file, folder, force=force, json=json)


@server.app.command("backup")
def server_backup(
    file: Target = None,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Copy the coordinator's folder into one file, also while it runs. It holds private keys."""
    from fedtutor_server.admin.backup import COORDINATOR_FOLDER
    from fedtutor_server.admin.folder import ServerHome

    _back_up(COORDINATOR_FOLDER, ServerHome(folder).folder, file, force=force, json=json)


@server.app.command("restore")
def server_restore(
    file: Source,
    folder: options.ServerFolder = options.SERVER_FOLDER,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Put a backup back. Schools stay approved or revoked as they are now."""
    from fedtutor_server.admin.backup import COORDINATOR_FOLDER

    _restore(COORDINATOR_FOLDER, file, folder, force=force, json=json)


def _fail_on_sigterm() -> None:
    """On SIGTERM, run the blocks that delete temporary copies, and exit with 128 plus the
    signal."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _back_up(
    kind: "FolderKind", folder: Path, file: Path | None, *, force: bool, json: bool
) -> None:
    from fedtutor_common.runtime import backups, files

    _fail_on_sigterm()
    if str(file) == "-":
        if json or sys.stdout.isatty():
            raise InputError("Send the backup to a file with >, and leave out --json.")
        backups.back_up(kind, folder, sys.stdout.buffer)
        return
    dated = f"fedtutor-{kind.name}-{time.strftime('%Y%m%d-%H%M%S')}.zip"
    path = file / dated if file and file.is_dir() else file or Path(dated)
    if path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"A backup must not be kept in {folder} itself; name a file elsewhere.")
    if path.exists() and not force:
        raise InputError(f"{path} exists; name another file, or add --force to replace it.")
    names = glob.escape(path.name), f"fedtutor-{kind.name}-*.zip"
    files.remove_old_drafts(draft for name in names for draft in path.parent.glob(f".{name}.*"))
    with files.replacing(path) as out:
        count = backups.back_up(kind, folder, out)
    if json:
        options.print_json({"file": str(path), "files": count})
    else:
        print(f"Wrote {count:,} files to {path}. Keep it as private as {folder}.")


def _restore(kind: "FolderKind", file: Path, folder: Path, *, force: bool, json: bool) -> None:
    from fedtutor_common.runtime import backups

    _fail_on_sigterm()
    if str(file) != "-" and not file.is_file():
        raise InputError(f"There is no backup at {file}.")
    with tempfile.TemporaryFile() if str(file) == "-" else file.open("rb") as backup:
        if str(file) == "-":  # A zip is read from its end.
            shutil.copyfileobj(sys.stdin.buffer, backup)
        made_at, notes = backups.restore(kind, backup, folder, force=force)
    kept, unknown = ([n.text for n in notes if n.known == known] for known in (True, False))
    if json:
        options.print_json({"made_at": made_at, "kept": kept, "unknown": unknown})
        return
    day = time.strftime("%Y-%m-%d %H:%M", time.localtime(made_at))
    print(f"Restored {folder} from the backup of {day}.")
    for title, lines in ("Kept from the folder", kept), ("Cannot be known", unknown):
        if lines:
            print(f"{title}:", *lines, sep="\n  - ")
