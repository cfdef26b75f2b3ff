"""The formats of the run store, each as the steps from the one before."""

import json
import sqlite3

import msgpack
import numpy as np

from fedtutor_common.runtime.files import Migration
from fedtutor_common.settings.loading import from_format_1


def _keep_only_each_models_own_options(database: sqlite3.Connection) -> None:
    for run_id, record in database.execute("SELECT id, record FROM runs").fetchall():
        run = json.loads(record)
        run["settings"] = from_format_1(run["settings"])
        database.execute("UPDATE runs SET record = ? WHERE id = ?", (json.dumps(run), run_id))


def _name_what_checkpoints_took_for_granted(database: sqlite3.Connection) -> None:
    """Every table counted its students in column 0, and every strategy had the same state."""
    query = "SELECT setup, progress FROM setups JOIN checkpoints USING (run) WHERE run = ?"
    for (run_id,) in database.execute("SELECT run FROM setups").fetchall():
        setup, progress = map(msgpack.unpackb, database.execute(query, (run_id,)).fetchone())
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


MIGRATIONS: list[Migration] = [
    [
        "CREATE TABLE runs (id TEXT PRIMARY KEY, record TEXT NOT NULL)",
        "CREATE TABLE setups (run TEXT PRIMARY KEY, setup BLOB NOT NULL)",
        "CREATE TABLE checkpoints (run TEXT PRIMARY KEY, progress BLOB NOT NULL)",
        "CREATE TABLE rounds (run TEXT, number INTEGER, record TEXT, PRIMARY KEY (run, number))",
        "CREATE TABLE validations (run TEXT, round INTEGER, record TEXT, PRIMARY KEY (run, round))",
    ],
    [_keep_only_each_models_own_options, _name_what_checkpoints_took_for_granted],
]
