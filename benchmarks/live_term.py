"""Replay a term on a real federation, and put the dashboard's gain beside the simulation's.

    python -m benchmarks.live_term DATA [--sites 8] [--after 40%] [--worded]

The schools train once on the answers before `--after`. Then each day's answers are added to their
exports, and they sync. With `--worded`, a school has one file for each week, ids of its own, and
made-up wording in its own style.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import fedtutor
from fedtutor.demo.federation import LocalFederation
from fedtutor.reporting.progress import follow
from fedtutor.reporting.syncs import wait_for_sync
from fedtutor.simulation.midterm import Cutoff
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_common.durations import DAY_SECONDS, WEEK_SECONDS
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.jobs.sync_state import SyncState

STYLES = ("{}", "<p>{}</p>", "3. {}", "<b>{}</b>&nbsp;")


def export(attempts: Attempts, folder: Path, until: float, *, style: str | None) -> None:
    """The answers before `until`, as weekly files."""
    frame = attempts.frame[attempts.frame["time"] < until]
    table = pd.DataFrame(
        {
            "student_id": frame["student"],
            "problem_id": frame["problem"].astype(str),
            "skills": frame["skills"].astype(str).str.replace(SKILL_SEPARATOR, ";"),
            "correct": frame["correct"].astype(int),
            "timestamp": pd.to_datetime(frame["time"], unit="s", utc=True),
        }
    )
    if style:
        wording = "What does rule " + table["problem_id"] + " of the handbook require?"
        table["question_text"] = wording.map(style.format)
        table["problem_id"] = f"{folder.name}-" + table["problem_id"]
    folder.mkdir(parents=True, exist_ok=True)
    for week, rows in table.groupby(frame["time"] // WEEK_SECONDS):
        rows.to_csv(path := folder / f"week-{week:.0f}.csv", index=False)
        os.utime(path, (time.time() - 60,) * 2)  # A site waits while a file may be being written.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sites", type=int, default=8)
    parser.add_argument("--after", default="40%")
    parser.add_argument("--worded", action="store_true")
    given = parser.parse_args()
    data, _ = into_sites([given.data], sites=given.sites)
    cut = Cutoff.at(given.after, data)
    times = np.concatenate([each.frame["time"] for each in data.values()])
    nights = (np.unique(times[times >= cut.time] // DAY_SECONDS) + 1) * DAY_SECONDS

    with tempfile.TemporaryDirectory() as scratch:
        exports = {site: Path(scratch, "exports", site) for site in data}

        def advance(until: float) -> None:
            for number, site in enumerate(data):
                style = STYLES[number % len(STYLES)] if given.worded else None
                export(data[site], exports[site], until, style=style)

        advance(cut.time)
        with LocalFederation(Path(scratch), exports) as federation:
            store, seconds = federation.store, []
            follow(store, store.queue(load_settings()).id, federation.check)
            for night in cut.time, *nights:
                advance(night)
                turn = wait_for_sync(store, store.sync_queue.ask().number, federation.check)
                seconds.append((turn.ended_at or 0) - turn.asked_at)
                if turn.faults or turn.failed:
                    print(f"Sync {turn.number}: {turn.status} {turn.faults}")
            state = SyncState.of(store)
        simulated = fedtutor.simulate(
            given.data, sites=given.sites, after=given.after, out=Path(scratch, "simulated")
        )

    gain, test, mid_term = state.gain.total, simulated.result.test, simulated.mid_term
    assert gain and test and mid_term and mid_term.alone
    share = 1 - test.log_loss / mid_term.alone.log_loss
    print(f"{len(seconds)} syncs of {np.median(seconds):.1f} s, on {state.questions} questions")
    print(f"Real:      AUC {gain.federated.auc:.4f}, alone {gain.alone.auc:.4f}. {gain.in_words()}")
    print(f"Simulated: AUC {test.auc:.4f}, alone {mid_term.alone.auc:.4f}. {share:.1%} less error.")


if __name__ == "__main__":
    main()
