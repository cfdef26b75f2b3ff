"""Time and memory for one site to train `tutor`, at 500,000 attempts and at ten times that.

    python -m benchmarks.tutor_scale

Each size runs in a process of its own, which holds the table, counts, prepares the features,
trains two rounds, personalises and tests. The answers are random: only their shape matters here.
Times are CPU seconds, and memory is the peak of the whole process, torch included.
"""

import multiprocessing
import resource
import time

import numpy as np
import pandas as pd

SIZES = (500_000, 5_000_000)
ANSWERS_PER_STUDENT = 100
SKILLS, PROBLEMS = 150, 20_000


def table(size):
    rng = np.random.default_rng(0)

    def ids(codes, count):
        return pd.Categorical.from_codes(codes, [f"{number:06}" for number in range(count)])

    students = size // ANSWERS_PER_STUDENT
    weights = rng.lognormal(0, 1, students)
    student = np.repeat(
        np.arange(students), 1 + rng.multinomial(size - students, weights / weights.sum())
    )
    per_skill = PROBLEMS // SKILLS
    skill = np.repeat(rng.integers(SKILLS, size=size // 10, dtype=np.int32), 10)
    problem = skill * per_skill + rng.integers(per_skill, size=size, dtype=np.int32)
    columns = {
        "student": ids(student, students),
        "correct": rng.random(size, np.float32) < 0.65,
        "problem": ids(problem, SKILLS * per_skill),
        "skills": ids(skill, SKILLS),
        "time": 1.7e9 + np.arange(size, dtype=np.float64),
        "score": rng.random(size, np.float32),
    }
    return pd.DataFrame(columns)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def train(size):
    from fedtutor.simulation.training import in_process, train
    from fedtutor_client.data.table import Attempts
    from fedtutor_common.settings.loading import load_settings

    empty, attempts = peak_megabytes(), Attempts(table(size))
    started = time.process_time()
    train(in_process({"site": attempts}), load_settings(rounds=2))
    return time.process_time() - started, peak_megabytes(), peak_megabytes() - empty


def main():
    measured = []
    for size in SIZES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            measured.append(pool.apply(train, (size,)))
        seconds, peak, own = measured[-1]
        print(f"{size:>9,} attempts: {seconds:.1f} s, {peak:.0f} MB ({own:.0f} MB after imports)")
    slower, _, larger = np.divide(measured[1], measured[0])
    print(f"10 times the attempts: {slower:.1f} times the time, {larger:.1f} times the memory")


if __name__ == "__main__":
    main()
