"""Many sites, and many rounds."""

import statistics

import psutil
import pytest

from tests.support.federation import child, queue, small_federation, until

pytestmark = [pytest.mark.soak, pytest.mark.timeout(3600)]


def test_twenty_site_processes_finish_a_masked_run(tmp_path):
    names = [f"school-{number:02}" for number in range(20)]
    with small_federation(tmp_path, names) as federation:
        run = until(federation, queue(federation, rounds=5, min_sites=20), seconds=1800)
    seconds = statistics.median(record.seconds for record in federation.store.rounds(run.id))
    print(f"20 sites: {seconds:.2f} s a round")
    assert run.phase == "finished" and list(run.delivered) == names


def test_memory_is_flat_over_500_rounds(tmp_path):
    with small_federation(tmp_path, "ab") as federation:
        watched = {
            name: child(federation, name) for name in ("flower-superlink", "fedtutor-serverapp")
        }
        watched["site"] = psutil.Process(federation.processes["a"].pid)
        run = queue(federation, rounds=1000, personalize="fedala", tracing={"hidden_size": 64})

        def megabytes_at(number):
            until(federation, run, lambda run: run.round >= number, seconds=1800)
            return {name: process.memory_info().rss / 2**20 for name, process in watched.items()}

        # The first rounds still meet new shapes of batch, for which torch caches kernels.
        first, early, late = megabytes_at(20), megabytes_at(150), megabytes_at(650)
    for name in watched:
        print(f"{name}, rounds 20, 150 and 650:", *(f"{m[name]:.1f}" for m in (first, early, late)))
    assert late["site"] - early["site"] < 5
    assert all(late[name] - early[name] < 30 for name in watched)
