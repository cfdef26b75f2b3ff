"""The formats of the run store, each as the steps from the one before."""

import json
import sqlite3
from typing import Any

import msgpack
import numpy as np

from fedtutor_common.protocol.run_names import queued_at
from fedtutor_common.runtime.files import Migration
from fedtutor_common.settings.loading import from_format_1
from fedtutor_server.jobs import sync_queue
from fedtutor_server.training import ledger
from fedtutor_server.training.selection import hash_of_sites


def _keep_only_each_models_own_options(database: sqlite3.Connection) -> None:
    for run_id, run in _runs(database):
        run["settings"] = from_format_1(run["settings"])
        database.execute("UPDATE runs SET record = ? WHERE id = ?", (json.dumps(run), run_id))


def _name_what_checkpoints_took_for_granted(database: sqlite3.Connection) -> None:
    """Every table counted its students in column 0, and every strategy had the same state."""
    query = "SELECT setup, progress FROM setups JOIN checkpoints USING (run) WHERE run = ?"
    for (run_id,) in database.execute("SELECT run FROM setups").fetchall():
        setup, progress = map(msgpack.unpackb, database.execute(query, (run_id,)).fetchone())
        setup["trained_at"] = queued_at(run_id)
        setup["settings"] = from_format_1(setup["settings"])
        tables = [table for layout in setup["blueprint"]["counts"] for table in layout.items()]
        setup["blueprint"]["student_columns"] = {n: 0 for n, shape in tables if len(shape) == 2}
        if moments := progress.pop("moments"):
            moments["steps"] = np.array([moments["steps"]], "<f4").tobytes()
            progress["strategy_state"] = {name: kept for name, kept in moments.items() if kept}
        for table, column, record in (
            ("setups", "setup", setup),
            ("checkpoints", "progress", progress),
        ):
            statement = f"UPDATE {table} SET {column} = ? WHERE run = ?"
            database.execute(statement, (msgpack.packb(record), run_id))


def _keep_each_checkpoints_best_loss_by_its_schools(database: sqlite3.Connection) -> None:
    last_round = "SELECT record FROM rounds WHERE run = ? ORDER BY number DESC LIMIT 1"
    for run_id, run in _runs(database):
        row = database.execute(
            "SELECT progress FROM checkpoints WHERE run = ?", (run_id,)
        ).fetchone()
        if row is None:
            continue
        progress, record = (
            msgpack.unpackb(row[0]),
            database.execute(last_round, (run_id,)).fetchone(),
        )
        loss = progress.pop("best_loss")
        del progress["best_answers"]
        if loss is not None and record:
            sites = [
                site for site, part in json.loads(record[0])["sites"].items() if part["report"]
            ]
            progress["standing"] = {"best_losses": {hash_of_sites(sites): loss}}
        progress["carried_over"] = run["start_from"] is not None
        statement = "UPDATE checkpoints SET progress = ? WHERE run = ?"
        database.execute(statement, (msgpack.packb(progress), run_id))


def _adopt_the_models_that_were_delivered(database: sqlite3.Connection) -> None:
    """Every school used whatever it was sent. An untrained model is taken back."""
    for run_id, run in _runs(database):
        delivered, owed = run.pop("delivered"), run.pop("undelivered")
        if delivered or owed:
            trained = run["best_round"] > 0 or run["start_from"] is not None
            reason = "It is from a release that did not compare models."
            run["verdict"] = {"outcome": "untested", "adopted": trained, "reason": reason}
            run["withdrawn"] = not trained
            run["receipts"] = dict.fromkeys(delivered, "in_use")
            run["trainers"] = sorted(run["result"]["sites"]) if run["result"] else []
        database.execute("UPDATE runs SET record = ? WHERE id = ?", (json.dumps(run), run_id))


def _name_each_checkpoints_protections(database: sqlite3.Connection) -> None:
    """Replace `edition`, which meant that some school had no budget. Unfinished counts start
    again."""
    query = "SELECT run, setup, progress FROM setups JOIN checkpoints USING (run)"
    for run_id, *packed in database.execute(query).fetchall():
        setup, progress = map(msgpack.unpackb, packed)
        settings, edition = setup["settings"], setup.pop("edition", None)
        if settings.get("secure_aggregation", True) and not settings.get("exact"):
            setup["protections"] = [
                "budget" if setup.get("shared_noise") and not edition else "default"
            ]
        progress.get("standing", {}).pop("latest", None)
        for table, record in ("setups", setup), ("checkpoints", progress):
            database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (run_id, msgpack.packb(record)))
            if len(setup["counts"]) < len(setup["blueprint"]["counts"]):
                database.execute(f"DELETE FROM {table} WHERE run = ?", (run_id,))


def _runs(database: sqlite3.Connection) -> list[tuple[str, Any]]:
    rows = database.execute("SELECT id, record FROM runs").fetchall()
    return [(run_id, json.loads(record)) for run_id, record in rows]


MIGRATIONS: list[Migration] = [
    [
        "CREATE TABLE runs (id TEXT PRIMARY KEY, record TEXT NOT NULL)",
        "CREATE TABLE setups (run TEXT PRIMARY KEY, setup BLOB NOT NULL)",
        "CREATE TABLE checkpoints (run TEXT PRIMARY KEY, progress BLOB NOT NULL)",
        "CREATE TABLE rounds (run TEXT, number INTEGER, record TEXT, PRIMARY KEY (run, number))",
        "CREATE TABLE validations (run TEXT, round INTEGER, record TEXT, PRIMARY KEY (run, round))",
    ],
    [
        _keep_only_each_models_own_options,
        _name_what_checkpoints_took_for_granted,
        _keep_each_checkpoints_best_loss_by_its_schools,
        _adopt_the_models_that_were_delivered,
        "ALTER TABLE runs ADD COLUMN revision INTEGER NOT NULL DEFAULT 1",
        "CREATE INDEX runs_by_revision ON runs (revision)",
        "CREATE TABLE schedule (next_turn REAL NOT NULL, record TEXT NOT NULL)",
    ],
    [
        "CREATE TABLE digests (run TEXT PRIMARY KEY, record BLOB NOT NULL)",
        "CREATE INDEX runs_by_phase ON runs (json_extract(record, '$.phase'))",
    ],
    [*ledger.TABLES, *sync_queue.TABLES, _name_each_checkpoints_protections],
]
