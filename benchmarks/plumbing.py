"""Each piece of plumbing that fedtutor has of its own, beside the library call that it replaces.

    python -m benchmarks.plumbing

A piece stays only while it is clearly ahead here.
"""

import subprocess
import sys

import torch

from benchmarks.timing import seconds
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.models import dkt
from fedtutor_common.settings.loading import load_settings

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


if __name__ == "__main__":
    for piece in optimiser, dropout:
        ours, theirs = piece()
        print(f"{piece.__name__}: {ours:.2f} s, against {theirs:.2f} s ({theirs / ours:.2f}x)")
