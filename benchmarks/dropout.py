"""Five rounds of `dkt` at a school of 1,000 students, with its own dropout and with torch's.

python -m benchmarks.dropout
"""

import torch

from benchmarks.timing import seconds
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.models import dkt
from fedtutor_common.settings.loading import load_settings

if __name__ == "__main__":
    data, settings = generate.schools(1, students=1000).sites, load_settings(model="dkt", rounds=5)
    for kind in dkt.Dropout, torch.nn.Dropout:
        dkt.Dropout = kind
        taken = seconds(lambda: train(in_process(data), settings), 5)
        print(f"{kind.__module__}: {taken:.2f} s")
