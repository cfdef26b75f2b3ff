"""What a backup of a coordinator holds, and what a restore carries over from the present folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from fedtutor_common.protocol.transport import ALIVE_FILE
from fedtutor_common.runtime.backups import Carried, FolderKind, Note, joined, keeping
from fedtutor_server.admin.act_log import ACTS_FILE, ActLog
from fedtutor_server.admin.folder import CONFIG_FILE, KEY_FILE
from fedtutor_server.admin.membership import Membership

MEMBERS_FILE = "members.sqlite"
RUNS_FILE = "runs.sqlite"


def _members(present: Path | None, staged: Path) -> Iterator[Note]:
    """Each school stands as it does now. One that only the backup knows stands as it did then."""
    with closing(Membership(staged)) as members:
        doubtful = {site.name for site in members.sites() if site.state != "revoked"}
    if present:
        with closing(Membership(present)) as members:
            doubtful -= {site.name for site in members.sites()}
        with joined(present, staged, MEMBERS_FILE) as database:
            for table in "retired_keys", "sites":
                database.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM backup.{table}")
            database.execute(  # The backup may be newer than the folder.
                "UPDATE main.sites SET state = 'revoked' WHERE public_key IN retired_keys "
                "OR public_key IN (SELECT public_key FROM backup.sites WHERE state = 'revoked')"
            )
        yield Note("Every invitation, approval and revocation that the folder had.")
    if doubtful:
        yield Note(
            "Which schools were revoked since the backup. Before starting, check these with "
            f"`fedtutor server sites`: {', '.join(sorted(doubtful))}.",
            known=False,
        )


def _withdrawals(present: Path | None, staged: Path) -> Iterator[Note]:
    """The runs go back to the time of the backup, but a model that was withdrawn stays so."""
    if not (staged / RUNS_FILE).exists():
        return
    if present is None:
        yield Note("Which models were withdrawn since; withdraw them again.", known=False)
        return
    with closing(sqlite3.connect(staged / RUNS_FILE)) as database:
        database.execute("ATTACH ? AS present", (str(present / RUNS_FILE),))
        with database:
            database.execute(
                "UPDATE main.runs SET record = json_set(record, '$.withdrawn', json('true')) WHERE "
                "id IN (SELECT id FROM present.runs WHERE json_extract(record, '$.withdrawn'))"
            )
    yield Note("Every withdrawal of a model.")


def _acts(present: Path | None, staged: Path) -> Iterator[Note]:
    if present:
        for folder in present, staged:
            ActLog(folder).close()
        with joined(present, staged, ACTS_FILE) as database:
            database.execute("INSERT OR IGNORE INTO main.acts SELECT * FROM backup.acts")
        yield Note("The whole record of acts.")


def _token(file: str) -> Carried:
    return Carried(file, keeping(file, f"{file} was replaced since; if so, delete it."))


CARRIED = (
    Carried(MEMBERS_FILE, _members),
    Carried(RUNS_FILE, _withdrawals),
    Carried(ACTS_FILE, _acts),
    _token("tokens/acting"),
    _token("tokens/dashboard"),
    _token("tokens/metrics"),
)

COORDINATOR = FolderKind(
    name="coordinator",
    config_file=CONFIG_FILE,
    key_file=KEY_FILE,
    own=(CONFIG_FILE, KEY_FILE, "*.sqlite", "tls/*", "tokens/*", "models/*"),
    passing=(ALIVE_FILE, "reserve", "flower/*"),
    carried=CARRIED,
)
