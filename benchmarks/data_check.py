"""`fedtutor data check` beside a bare `pandas.read_csv` of the same file.

    python -m benchmarks.data_check [FILE...]

Without files, it makes four long layouts and three wide ones, each with 5 million answers and with
a tenth of that. Each side is a process, timed from start to exit. "Calls" is `read`, which also
sorts, in CPU time without start-up and imports on either side.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDE = {"markbook": 100, "matrix": 2000, "moodle": 20}
"""Questions in each wide layout."""
LAYOUTS = ("narrow", "assistments", "platform", "spreadsheet", *WIDE)
TIMED = """
import sys, time, {module}
started = time.process_time()
{call}
print(time.process_time() - started)
"""
BARE = TIMED.format(module="pandas", call="pandas.read_csv(sys.argv[1], sep=sys.argv[2])")
CALL = TIMED.format(
    module="fedtutor_client.data.exports.reading as d", call="d.summarise(d.read(sys.argv[1]))"
)


def make(layout: str, rows: int, path: Path) -> None:
    """Students' rows are interleaved, as in a log, so the reader has to sort them."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    def named(prefix: str, numbers: np.ndarray) -> pa.Array:
        return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")

    rng = np.random.default_rng(0)
    student, problem = rng.integers(rows // 100, size=rows), rng.integers(20_000, size=rows)
    skill, correct = problem % 200, rng.integers(2, size=rows)
    stamps = pa.array(1_700_000_000 + np.sort(rng.integers(30_000_000, size=rows)), "timestamp[s]")
    columns = {"student_id": student, "skill_id": skill, "correct": correct}
    if layout in WIDE:
        marks = correct.reshape(WIDE[layout], -1)
        people = np.arange(marks.shape[1])
        columns, header = {"Student": named("pupil-", people)}, "Q{}"
        if layout == "moodle":
            ended = pc.strftime(stamps[:: WIDE[layout]], "%d %B %Y  %I:%M %p")
            columns = {"Last name": named("Family", people), "First name": named("Given", people)}
            columns["Email address"] = [f"s{person}@example.org" for person in people]
            columns |= {"Status": ["Finished"] * len(people), "Started": ended, "Completed": ended}
            columns |= {"Duration": named("mins ", people % 60), "Grade/20.00": marks.sum(0)}
            marks, header = [pa.array(["0.00", "1.00"]).take(one) for one in marks], "Q. {} /1.00"
        columns |= {header.format(at): one for at, one in enumerate(marks, start=1)}
    elif layout == "assistments":  # A sixth of the rows repeat an answer. The file is by skill.
        answer = np.append(np.arange(rows - rows // 6), np.arange(rows // 6))
        by_skill = np.argsort(skill, kind="stable")
        answer, skill = answer[by_skill], skill[by_skill]
        columns = {"order_id": 20_000_000 + answer, "user_id": student[answer]}
        columns |= {"problem_id": problem[answer], "correct": correct[answer], "skill_id": skill}
        columns |= {"skill_name": named("Skill number ", skill)}
    elif layout != "narrow":
        columns = {"student": named("pupil-", student), "problem": named("item-", problem)}
        columns |= {"skill": named("skill-", skill), "correct": correct, "timestamp": stamps}
    if layout == "spreadsheet":
        columns["correct"] = pa.array(["no", "yes"]).take(correct)
        text = stamps.cast(pa.string())
        day, month, year, clock = (
            pc.utf8_slice_codeunits(text, *span) for span in ((8, 10), (5, 7), (0, 4), (10, 16))
        )
        columns["timestamp"] = pc.binary_join_element_wise(
            pc.binary_join_element_wise(day, month, year, "/"), clock, ""
        )
    options = pyarrow.csv.WriteOptions(quoting_style="none", delimiter=delimiter(path))
    pyarrow.csv.write_csv(pa.table(columns), path, options)


def delimiter(path: Path) -> str:
    return "\t" if ".tsv" in path.suffixes else ";" if path.stem == "spreadsheet" else ","


def run(*arguments: object) -> tuple[str, float, float, float]:
    """Output, seconds, CPU seconds, and peak memory in MB."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return output, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def compare(label: str, path: Path) -> None:
    """The quicker of two runs of each."""

    def best(*arguments: object) -> tuple[str, float, float, float]:
        return min((run(*arguments) for _ in range(2)), key=lambda result: result[1])

    bare_call, bare, bare_cpu, bare_memory = best("-c", BARE, path, delimiter(path))
    _, ours, cpu, memory = best("-m", "fedtutor", "data", "check", path, "--json")
    call = best("-c", CALL, path)[0]
    print(
        f"{label:<23} read_csv {bare:5.2f} s {bare_memory:4.0f} MB   "
        f"data check {ours:5.2f} s {memory:4.0f} MB   ratio {ours / bare:.2f}   "
        f"(CPU {cpu:.2f} s / {bare_cpu:.2f} s = {cpu / bare_cpu:.2f}; "
        f"calls {float(call) / float(bare_call):.2f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    files = parser.parse_args().files
    for path in files:
        compare(path.name, path)
    for layout in () if files else LAYOUTS:
        for rows in (500_000, 5_000_000):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"{layout}.csv")
                # In a process of its own: a child's peak memory starts from its parent's.
                maker = multiprocessing.Process(target=make, args=(layout, rows, path))
                maker.start()
                maker.join()
                compare(f"{layout}, {rows:,}", path)


if __name__ == "__main__":
    main()
