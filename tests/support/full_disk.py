"""Fill the coordinator's disk in the middle of a run. Its folder is a small tmpfs."""

import sqlite3
import sys
from contextlib import suppress
from pathlib import Path

from fedtutor.demo.federation import COORDINATOR
from tests.support.federation import assert_same_models, queue, small_federation, until

with small_federation(Path(sys.argv[1]), "ab") as federation:
    folder = federation.server.folder
    run = queue(federation, rounds=25, strategy="fedadam")
    until(federation, run, lambda run: run.round >= 1)
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    waiting = until(federation, run, lambda run: run.phase == "waiting")
    assert "database or disk is full" in waiting.status, waiting.status
    assert federation.store.checkpoint(run)[1].round == federation.store.run(run).round
    (folder / "filler").unlink()
    assert until(federation, run).phase == "finished"

    calm = queue(federation, rounds=25, strategy="fedadam")
    until(federation, calm)
    assert_same_models(federation, run, calm)
    assert "restarting" not in federation.log(COORDINATOR)
    assert sqlite3.connect(folder / "runs.sqlite").execute("PRAGMA integrity_check").fetchone() == (
        "ok",
    )
