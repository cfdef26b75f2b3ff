"""Each piece of plumbing that fedtutor has of its own, beside the library call that it replaces.

    python -m benchmarks.plumbing

A piece stays only while it is clearly ahead here.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

from benchmarks.data_check import make
from benchmarks.timing import seconds
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.data.parsing.delimited import Body
from fedtutor_client.data.parsing.ordering import stable_order
from fedtutor_client.data.parsing.sources import files_in
from fedtutor_client.models import dkt
from fedtutor_common.settings.loading import load_settings

ROWS = 5_000_000
FIRST_STEP = """
import torch
from fedtutor_client.training.loop import Optimizer
from fedtutor_common.settings.loading import load_settings
weights, settings = [torch.nn.Parameter(torch.ones(3))], load_settings()
weights[0].sum().backward()
{}.step()
"""


def optimiser():
    """A site's process, from its start to its first step."""
    calls = "Optimizer(weights, settings)", "torch.optim.AdamW(weights, fused=True)"
    lines = [[sys.executable, "-c", FIRST_STEP.format(call)] for call in calls]
    return [seconds(lambda line=line: subprocess.run(line, check=True), 5) for line in lines]


def dropout():
    """Five rounds of `dkt` at one school of 1,000 students."""
    data, settings = generate.schools(1, students=1000).sites, load_settings(model="dkt", rounds=5)
    ours, times = dkt.Dropout, []
    for dkt.Dropout in ours, torch.nn.Dropout:
        times.append(seconds(lambda: train(in_process(data), settings), 5))
    dkt.Dropout = ours
    return times


def sort():
    """Five million answers by student."""
    keys = np.random.default_rng(0).integers(50_000, size=ROWS, dtype=np.int32)
    return seconds(lambda: stable_order(keys), 5), seconds(lambda: keys.argsort(kind="stable"), 5)


def csv_blocks():
    """Five million rows as text cells, in blocks, with row numbers for errors."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        make("platform", ROWS, path := Path(folder, "answers.csv"))
        names = pyarrow.csv.open_csv(path).schema.names
        body = Body(files_in(path)[0], "utf-8", ",", len(names), 1, 1)

        def library():
            parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
            text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
            return sum(1 for _ in pyarrow.csv.open_csv(path, None, parsing, text))

        columns = list(range(len(names)))
        return seconds(lambda: sum(1 for _ in body.blocks(columns, pool, True)), 5), seconds(
            library, 5
        )


if __name__ == "__main__":
    for piece in optimiser, dropout, sort, csv_blocks:
        ours, theirs = piece()
        print(f"{piece.__name__}: {ours:.2f} s, against {theirs:.2f} s ({theirs / ours:.2f}x)")
