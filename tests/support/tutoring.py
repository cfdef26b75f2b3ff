"""Small schools for the tutoring tests."""

import os
import subprocess
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import count
from pathlib import Path

import pandas as pd

from fedtutor.simulation.training import in_process, train
from fedtutor_client.answers.types import Answer
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.folder import CONFIG_FILE, KEY_FILE
from fedtutor_common.protocol import transport
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.settings.loading import load_settings

CURRICULUM = generate.MATHEMATICS.curriculum
_ids = count()


@cache
def schools():
    return generate.schools(2, students=60).sites


def alder():
    """Students alder-001 to alder-060, twenty in each of class-1 to class-3."""
    return schools()["alder"]


@cache
def model():
    return train(in_process(schools()), load_settings(rounds=4)).model


def table(**columns):
    return Attempts(typed(pd.DataFrame(columns)))


def answer(student, skill, correct, **more):
    """Each is a minute after the one before, and later than any generated answer."""
    number = next(_ids)
    moment = datetime(2025, 9, 1, tzinfo=UTC) + timedelta(minutes=number)
    given = {"id": f"a{number}", "student": student, "skills": [skill], "time": moment}
    return Answer.model_validate(given | {"correct": correct} | more)


def play(school, student, skill, outcomes):
    """`outcomes` is a string of 1 and 0."""
    for outcome in outcomes:
        school.record(answer(student, skill, outcome == "1"))


def export(attempts, folder):
    """Replace a site's export. It is backdated, so that nothing waits for its writer to finish."""
    write(attempts, draft := folder / "draft.csv")
    os.utime(draft, (time.time() - 60,) * 2)
    draft.replace(folder / "export.csv")


def site_folder(folder, attempts, stored=None):
    """As `site join` leaves it, less what only the agent needs."""
    folder.mkdir(exist_ok=True)
    export(attempts, folder)
    config = 'name = "Alder"\nhost = "127.0.0.1"\nport = 9\ndata = "export.csv"\n'
    (folder / CONFIG_FILE).write_text(config)
    write_atomically(folder / KEY_FILE, transport.private_pem(transport.new_key()))
    if stored:
        stored.save(folder / "model.safetensors")
    return folder


def holding(folder, *texts):
    """The names of the site's own files that have any of `texts` in them.

    grep reads them, since closing a database's file in this process would drop its locks.
    """
    command = ["grep", "-rlaF", "--exclude=*.csv", *(f"--regexp={text}" for text in texts), folder]
    found = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [Path(path).name for path in found]
