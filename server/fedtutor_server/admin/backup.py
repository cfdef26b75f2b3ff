"""What a backup of a coordinator holds, and what a restore carries over from the present folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from fedtutor_common.protocol.transport import ALIVE_FILE
from fedtutor_common.runtime.backups import (
    FolderKind,
    KeptOnRestore,
    RestoreNote,
    keep_current_file,
    with_backup_attached,
)
from fedtutor_server.admin.act_log import ACTS_FILE, ActLog
from fedtutor_server.admin.folder import CONFIG_FILE, KEY_FILE
from fedtutor_server.admin.membership import MEMBERS_FILE, MemberStore
from fedtutor_server.jobs.store import RUN_STORE_FILE, RunStore


def _members(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """Keep each school's present state. A school that only the backup has keeps its state from
    there."""
    with closing(MemberStore(staged)) as members:
        doubtful = {site.name for site in members.sites() if site.state != "revoked"}
    if present:
        with closing(MemberStore(present)) as members:
            doubtful -= {site.name for site in members.sites()}
        with with_backup_attached(present, staged, MEMBERS_FILE) as database:
            for table in "retired_keys", "sites":
                database.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM backup.{table}")
            database.execute(  # The backup may be newer than the folder.
                "UPDATE main.sites SET state = 'revoked' WHERE public_key IN retired_keys "
                "OR public_key IN (SELECT public_key FROM backup.sites WHERE state = 'revoked')"
            )
        yield RestoreNote("Every invitation, approval and revocation that the folder had.")
    if doubtful:
        yield RestoreNote(
            "Which schools were revoked since the backup. Before starting, check these with "
            f"`fedtutor server sites`: {', '.join(sorted(doubtful))}.",
            known=False,
        )


def _runs(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """No run is forgotten, since schools may hold its model and have sent answers to its sums."""
    if not (staged / RUN_STORE_FILE).exists():
        return
    if present is None:
        yield RestoreNote(
            "Which runs were made since the backup, and which models were withdrawn. Their numbers "
            "will be used again. Withdraw the models again, and have each school that uses a later "
            "one that was withdrawn run `fedtutor site rollback`.",
            known=False,
        )
        return
    for folder in present, staged:
        RunStore(folder).close()
    with closing(sqlite3.connect(staged / RUN_STORE_FILE)) as database:
        database.execute("ATTACH ? AS present", (str(present / RUN_STORE_FILE),))
        lost = "SELECT 1 FROM main.runs WHERE id NOT IN (SELECT id FROM present.runs)"
        if has_lost_runs := bool(database.execute(lost).fetchall()):
            with database:
                _add_what_the_backup_lacks(database)
    if not has_lost_runs:
        (staged / RUN_STORE_FILE).unlink()
    yield RestoreNote("Every run and every withdrawal of a model.")


def _add_what_the_backup_lacks(database: sqlite3.Connection) -> None:
    """Merge the folder's runs into the backup's. The folder's store is older, or was made anew."""
    tables = "SELECT name FROM main.sqlite_master WHERE type = 'table' AND name != 'schedule'"
    for (table,) in database.execute(tables).fetchall():
        database.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM present.{table}")
    database.execute(
        "UPDATE main.runs SET record = json_set(record, '$.withdrawn', json('true')) WHERE "
        "id IN (SELECT id FROM present.runs WHERE json_extract(record, '$.withdrawn'))"
    )


def _acts(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    if present:
        for folder in present, staged:
            ActLog(folder).close()
        with with_backup_attached(present, staged, ACTS_FILE) as database:
            database.execute("INSERT OR IGNORE INTO main.acts SELECT * FROM backup.acts")
        yield RestoreNote("The whole record of acts.")


def _token(file: str) -> KeptOnRestore:
    return KeptOnRestore(
        file, keep_current_file(file, f"{file} was replaced since; if so, delete it.")
    )


CARRIED = (
    KeptOnRestore(MEMBERS_FILE, _members),
    KeptOnRestore(RUN_STORE_FILE, _runs),
    KeptOnRestore(ACTS_FILE, _acts),
    _token("tokens/acting"),
    _token("tokens/dashboard"),
    _token("tokens/metrics"),
)

COORDINATOR_FOLDER = FolderKind(
    name="coordinator",
    config_file=CONFIG_FILE,
    key_file=KEY_FILE,
    own=(CONFIG_FILE, KEY_FILE, "*.sqlite", "tls/*", "tokens/*", "models/*"),
    passing=(ALIVE_FILE, "reserve", "flower/*"),
    carried=CARRIED,
)
