import json
import sqlite3
from contextlib import closing

from fedtutor_client.folder import AUDIT_FILE
from fedtutor_client.privacy.audit import AuditEntry, AuditLog
from fedtutor_client.privacy.audit_summary import summarise_audit

SENT = {"time": 1.0, "to": "hub:9092", "bytes": 10, "run": "run-1"}


def protections(entries):
    return {kind: dict(sent.protections) for kind, sent in summarise_audit(entries).kinds.items()}


def test_entries_of_format_1_are_sorted_by_content_and_stay_as_stored(tmp_path):
    stored = [
        json.dumps(SENT | {"kind": kind, "subject": subject, "protection": protection})
        for kind, subject, protection in [
            ("part", "ids-2", "masked"),
            ("declaration", "0 skill ids and 12 problem ids", "unmasked"),
            ("declaration", "0 skill ids and 0 problem ids", "unmasked, noised"),
            ("part", "headcount", "masked"),
            ("part", "train-3", "masked, shared noise"),
            ("part", "train-4", "masked, noised"),
            ("part", "finish", "unmasked"),
        ]
    ]
    AuditLog(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / AUDIT_FILE)) as database:
        database.executemany("INSERT INTO messages VALUES (?)", zip(stored))
        database.commit()
        database.execute("PRAGMA user_version = 1")
        with closing(AuditLog(tmp_path)) as log:
            assert protections(log.entries()) == {
                "common": {"masked": 1},
                "ids": {"unmasked": 1},
                "counts": {"unmasked, noised": 1, "masked": 1},
                "learning": {"masked": 1, "masked, noised": 1},
                "scores": {"masked, shared noise": 1, "masked, noised": 1, "unmasked": 1},
            }
        assert [entry for (entry,) in database.execute("SELECT entry FROM messages")] == stored


def test_the_wording_of_a_new_entry_decides_nothing():
    entries = [
        AuditEntry(**SENT, kind="part", task="sync", subject="train-1", protection="masked"),
        AuditEntry(**SENT, kind="declaration", ids=0, subject="12 ids", protection="unmasked"),
    ]
    assert protections(entries) == {"counts": {"masked": 1}, "other": {"no student data": 1}}
