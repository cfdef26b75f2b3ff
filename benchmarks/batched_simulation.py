"""Batched simulation against a loop over clients, and its growth with the number of clients.

    python -m benchmarks.batched_simulation [DATA]

Each student of DATA is a client, with paper 1's settings. Without DATA the students are generated.
Times are CPU seconds on one thread.
"""

import copy
import multiprocessing
import resource
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import psutil
import torch

from fedtutor.simulation.batched import Batched
from fedtutor.simulation.in_process import InProcess, sites_of
from fedtutor.simulation.training import train
from fedtutor.studies.recommender.clients import PAPER, Clients, settings_for
from fedtutor.studies.recommender.protocol import Cohort
from fedtutor_client.data import generate
from fedtutor_client.data.exports import partition
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.split import Role, Split
from fedtutor_client.training.local_trainer import TRAINING, site_rng
from fedtutor_common.protocol.messages import Train
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger

RECIPE = PAPER | {"strategy": "fedprox", "proximal_mu": 0.5}
ROUNDS = 5
CLIENTS = (1365, 4095, 13_650)


def plain_round(model, batches_of, clients, round_number):
    """One round as it is usually written: each client loads the weights and trains on its own."""
    settings, local = model.settings, copy.deepcopy(model)
    start = copy.deepcopy(model.state_dict())
    total, examples = {name: torch.zeros_like(w) for name, w in start.items()}, 0
    for client in clients:
        local.load_state_dict(start)
        optimizer = torch.optim.Adam(local.parameters(), lr=settings.learning_rate)
        rng = site_rng(settings.seed, client, round_number, TRAINING)
        rng.integers(2**63)
        for _ in range(settings.local_epochs):
            size = 0
            for batch in batches_of[client].batches(Role.TRAIN, rng=rng):
                drift = sum(
                    (w - start[name]).square().sum() for name, w in local.named_parameters()
                )
                optimizer.zero_grad()
                (local.loss(batch) + settings.proximal_mu / 2 * drift).backward()
                optimizer.step()
                size += len(batch.labels)
        for name, weights in local.state_dict().items():
            total[name] += size * (weights - start[name])
        examples += size
    model.load_state_dict({name: start[name] + total[name] / examples for name in start})


def against_plain_loop(cohort, rounds_played):
    """CPU seconds of the batched and of the plain rounds, and the largest gap in the weights."""
    settings = settings_for(cohort, rounds=rounds_played, seed=42, **RECIPE)
    clients = Clients.of_the_paper(
        cohort, cohort.paper_features(), cohort.per_student_roles(42), settings
    )
    stacked, model = clients.stacked, copy.deepcopy(clients.stacked.model)
    every, roles, student = stacked.examples.every, stacked.examples.roles, stacked.examples.student
    batches_of = {}
    for index, client in enumerate(stacked.sites):
        own = np.flatnonzero(student == index)
        pairs = type(every)(*(column[own] for column in vars(every).values()))
        batches_of[client] = type(stacked.examples)(pairs, own, roles[own], settings.batch_size)

    batched, plain, steps = [], [], clients.train()
    for number in range(1, rounds_played + 1):
        seconds, step = timed(next, steps)
        batched.append(seconds)
        plain.append(timed(plain_round, model, batches_of, step.round.sites, number)[0])
    stacked.start_from(step.progress.weights, rounds_played)
    ours = stacked.model.state_dict()
    gap = max((w - ours[name]).abs().max().item() for name, w in model.state_dict().items())
    return np.median(batched), np.median(plain), gap


def against_site_by_site(students):
    """CPU seconds for one round's training: batched, and through each site's own `Learner`."""
    data = named(students, len(students) // 10)
    settings = load_settings(model="recommender", **RECIPE)
    sides = []
    for backend in Batched(data, Split(), "cpu"), InProcess(sites_of(data, Split(), "cpu")):
        setup, progress = rounds.prepare("benchmark", settings, backend)
        while rounds.needs_counts(setup):
            setup = rounds.count(setup, backend, Ledger())
        sides.append((backend, setup))
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    seconds = [
        [timed(backend.add_up, list(data), setup, task, quorum=1)[0] for backend, setup in sides]
        for _ in range(ROUNDS)
    ]
    return np.median(seconds, 0)


def whole_run(students, clients):
    """CPU seconds and added megabytes for 20 rounds, from the tables to the test figures."""
    data = named(students, clients)
    settings = load_settings(model="recommender", rounds=20, fraction=0.1, **RECIPE)
    before = psutil.Process().memory_info().rss
    seconds, _ = timed(train, Batched(data, Split(), "cpu"), settings)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, (peak * (1 if sys.platform == "darwin" else 1024) - before) / 2**20


def named(students, clients):
    """Past the last student, the same tables come round again under new names."""
    return {f"client-{n:05}": table for n, table in enumerate(islice(cycle(students), clients))}


def timed(function, *arguments, **keywords):
    started = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - started, result


def main():
    torch.set_num_threads(1)
    if len(sys.argv) > 1:
        attempts = read(Path(sys.argv[1]), merge_repeats=False)
    else:
        (attempts,) = generate.schools(1, students=CLIENTS[0]).sites.values()
    cohort, student = Cohort.of(attempts), attempts.frame["student"].cat.codes.to_numpy()
    eligible = attempts.where(np.isin(student, student[cohort.pairs.first_row]))
    students = list(partition.into_random_sites(eligible, cohort.students).values())

    batched, plain, gap = against_plain_loop(cohort, ROUNDS)
    print(f"A round of {max(50, cohort.students // 10)} of {cohort.students:,} clients")
    print(f"  plain PyTorch loop {plain:.3f} s, batched {batched:.4f} s: {plain / batched:.1f}x")
    print(f"  after {ROUNDS} rounds the weights differ by at most {gap:.1e}")
    batched, looped = against_site_by_site(students)
    print(f"  site by site       {looped:.3f} s, batched {batched:.4f} s: {looped / batched:.1f}x")

    print("A whole run of 20 rounds")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for clients in CLIENTS:
            seconds, megabytes = pool.apply(whole_run, (students, clients))
            print(
                f"  {clients:6,} clients: {seconds:5.1f} s and {megabytes:4.0f} MB, or "
                f"{1e3 * seconds / clients:.1f} ms and {1024 * megabytes / clients:.0f} kB a client"
            )


if __name__ == "__main__":
    main()
