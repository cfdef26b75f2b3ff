"""What a backup of a site holds, and what a restore carries over from the folder as it is now."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import takewhile
from operator import eq
from pathlib import Path

from fedtutor_client import folder as names
from fedtutor_client.answers import edit_log, erasure
from fedtutor_client.answers.journal import COLUMNS, PLATFORM_COLUMNS, Journal
from fedtutor_client.answers.links import StudentIdLinks
from fedtutor_client.platforms.registry import Platforms
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.privacy.policy import Policy
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol import transport
from fedtutor_common.runtime.backups import (
    FolderKind,
    KeptOnRestore,
    RestoreNote,
    copy_database,
    with_backup_attached,
)


def _journal(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """Erasures, and also every answer that was acknowledged since the backup."""
    complete = False
    if present:
        complete = _join_journals(present, staged)
        yield RestoreNote("Every erasure, recorded answer and correction that the folder had.")
    if obstacle := erasure.finish_erasure(staged):
        raise FedtutorError(f"Cannot take erased students out of the backup: {obstacle}")
    if not complete:
        yield RestoreNote(
            "Which students were erased since the backup, and which answers were recorded or "
            "corrected. Erase those students again, and have the platform send those answers.",
            known=False,
        )


def _join_journals(present: Path, staged: Path) -> bool:
    """False if the present one began afresh after the backup, so that entries may be missing."""
    if not (staged / names.JOURNAL_FILE).exists():
        copy_database(present / names.JOURNAL_FILE, staged / names.JOURNAL_FILE)
    for each in present, staged:
        Journal(each).close()
    tables = COLUMNS | PLATFORM_COLUMNS | {"erased": "digest", "erased_names": "digest"}
    del tables["rosters"]
    with with_backup_attached(present, staged, names.JOURNAL_FILE) as database:
        for table, columns in tables.items():
            database.execute(
                f"INSERT OR IGNORE INTO main.{table} ({columns}) SELECT {columns} "
                f"FROM backup.{table} {'ORDER BY number' if table in COLUMNS else ''}"
            )
        database.execute(  # One journal may have a statement, and the other its voiding.
            "REPLACE INTO main.revisions (student, answer) "
            "SELECT student, answer FROM main.statements "
            "WHERE id IN main.voided AND answer NOT NULL"
        )
        database.execute("DELETE FROM main.cleaned")
        other_salts = database.execute(
            "INSERT INTO main.salt SELECT * FROM backup.salt EXCEPT SELECT * FROM main.salt"
        ).rowcount
        if other_salts:  # Classes are left out, since a student may have left one since.
            database.execute(
                f"INSERT OR IGNORE INTO main.rosters ({COLUMNS['rosters']}) SELECT "
                f"{COLUMNS['rosters']} FROM backup.rosters WHERE field = 'id' ORDER BY number"
            )
    with closing(Journal(staged)) as journal:
        held = journal.students(*COLUMNS, "statements", "sittings")
        for student in journal.erased(held | StudentIdLinks(journal.rosters()).groups.keys()):
            journal.erase(student, ())
    return not other_salts


def _edits(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """It comes before the journal, which then takes erased students out of the result."""
    if not present:
        yield RestoreNote(
            "Which files, notes and edits teachers made since the backup.", known=False
        )
        return
    for each in present, staged:
        edit_log.EditLog(each).close()
    with with_backup_attached(present, staged, names.EDITS_FILE) as database:
        for table in edit_log.TABLES:
            database.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM backup.{table}")
    yield RestoreNote("Every file, note and edit of a teacher that the folder had.")


def _join_logs(database: sqlite3.Connection, table: str) -> bool:
    """Leave the backup's rows, and then those added since. False if any had been lost.

    Two rounds spend alike, so equal rows are told apart by their place.
    """
    now, then = (
        database.execute(f"SELECT * FROM {source}.{table}").fetchall()
        for source in ("main", "backup")
    )
    if now[: len(then)] == then:
        return True
    shared = len(list(takewhile(bool, map(eq, now, then))))
    database.execute(f"DELETE FROM main.{table}")
    marks = ", ".join("?" * len(then[0]))
    database.executemany(f"REPLACE INTO main.{table} VALUES ({marks})", then + now[shared:])
    return bool(database.execute(f"SELECT count(*) FROM main.{table}").fetchone()[0] == len(now))


def _audit_log(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """Every table of it, so the privacy spent and the sums that were unmasked."""
    complete = False
    if present:
        for each in present, staged:
            AuditLog(each).close()
        with with_backup_attached(present, staged, names.AUDIT_FILE) as database:
            tables = database.execute("SELECT name FROM main.sqlite_master WHERE type = 'table'")
            whole = [_join_logs(database, table) for (table,) in tables.fetchall()]
            complete = all(whole)
        yield RestoreNote("The log of what was sent, and the privacy budget spent.")
    if not complete:
        yield RestoreNote(
            "What was sent since the backup, and the privacy budget that it spent. If "
            f"{names.POLICY_FILE} sets a budget, lower `epsilon` by what later runs may have used.",
            known=False,
        )


def _sync_log(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    """Without it, the next sync tells the school that it has sent answers since the backup."""
    if present:
        (staged / names.SYNC_LOG_FILE).unlink(missing_ok=True)
        yield RestoreNote("The record of which answers were sent.")


def _tokens(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    with closing(Tokens(staged)) as tokens:
        earlier = tokens.listed().keys()
    if not present:
        yield from _platforms(staged)
    if present:
        (staged / names.TOKENS_FILE).unlink()
        with closing(Tokens(present)) as tokens:
            gone = ", ".join(sorted(earlier - tokens.listed().keys()))
        yield RestoreNote(f"The tokens as they are now{f', so none for {gone}' if gone else ''}.")
    elif earlier:
        yield RestoreNote(
            f"Which tokens were revoked or replaced since the backup. These work: "
            f"{', '.join(earlier)}. End any with `fedtutor site token NAME --revoke`.",
            known=False,
        )


def _platforms(staged: Path) -> Iterator[RestoreNote]:
    with closing(Platforms(staged)) as platforms:
        names = [*platforms.registrations(), *platforms.followed()]
    if names:
        yield RestoreNote(
            f"Which platforms were removed or changed since the backup. These are in use: "
            f"{', '.join(names)}. Check `fedtutor site lti` and `fedtutor site follow`.",
            known=False,
        )


def _policy(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
    try:
        usable = present and Policy.from_toml(present / names.POLICY_FILE)
    except InputError:
        usable = None
    if usable:
        (staged / names.POLICY_FILE).unlink(missing_ok=True)
        yield RestoreNote(f"{names.POLICY_FILE} as it is now.")
    else:
        yield RestoreNote(
            f"Whether {names.POLICY_FILE} was made stricter since; read it.", known=False
        )


def _named(suffix: str) -> list[str]:
    return [name for constant, name in vars(names).items() if constant.endswith(suffix)]


CARRIED = (
    KeptOnRestore(names.EDITS_FILE, _edits),
    KeptOnRestore(names.JOURNAL_FILE, _journal),
    KeptOnRestore(names.AUDIT_FILE, _audit_log),
    KeptOnRestore(names.SYNC_LOG_FILE, _sync_log),
    KeptOnRestore(names.TOKENS_FILE, _tokens),
    KeptOnRestore(names.POLICY_FILE, _policy),
)

SITE = FolderKind(
    name="site",
    config_file=names.CONFIG_FILE,
    key_file=names.KEY_FILE,
    own=[*_named("_FILE"), *(f"{name}/*" for name in _named("_FOLDER"))],
    # The pages' tokens are replaced by deleting them, so a restore must not bring them back.
    passing=(
        *(names.PAGE_TOKEN_FILE, names.CONTACT_FILE, names.NODE_FILE, transport.ALIVE_FILE),
        *(names.ADMIN_TOKEN_FILE, names.OPEN_ADDRESS_FILE),
        f"{names.CACHE_FOLDER}/*",
    ),
    carried=CARRIED,
)
