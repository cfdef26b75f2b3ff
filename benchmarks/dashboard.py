"""What watching costs with 1,000 rounds, and with a year of 500 sites, beside 10 rounds of 50."""

import tempfile
from pathlib import Path
from statistics import median

import httpx

from benchmarks.timing import seconds
from fedtutor_server import monitoring
from tests.support.browser import opened
from tests.support.recorded import Recorded

CASES = {
    "10 rounds": (50, 0, 10),
    "1,000 rounds": (50, 0, 1000),
    "500 sites, 40 runs": (500, 40, 10),
}
"""The sites, the runs that have ended, and the rounds of each run."""


def measure(folder: Path, sites: int, ended: int, rounds: int) -> dict[str, float]:
    recorded = Recorded(folder, [f"School {number}" for number in range(sites)])
    for number in range(ended + 1):
        run = recorded.start(rounds=2000)
        for _ in range(rounds):
            recorded.add_round(run)
        if number < ended:
            recorded.finish(run)
            recorded.store.end(run, "finished", "")
    with (
        monitoring.serving(folder, port=0) as link,
        httpx.Client(base_url=link.partition("?")[0], trust_env=False, timeout=60) as client,
    ):
        client.get(link)  # Its cookie then holds the token.
        times = {"first request after a restart": seconds(lambda: client.get("metrics"))}
        times["the queue's next run"] = seconds(recorded.store.next_run)
        for name, path in (("scrape", "metrics"), ("poll", "api/overview")):
            times[name] = median(seconds(lambda p=path: client.get(p)) for _ in range(50))
        with opened(link) as page:

            def drawn(number: int) -> None:
                page.locator("#round", has_text=f"Round {number:,} ").wait_for()

            drawn(rounds)
            times["page load"] = median(
                seconds(lambda: (page.reload(), drawn(rounds))) for _ in range(5)
            )
            browser = page.context.new_cdp_session(page)
            browser.send("Performance.enable", {"timeDomain": "threadTicks"})

            def busy() -> float:
                counters = browser.send("Performance.getMetrics")["metrics"]
                return next(one["value"] for one in counters if one["name"] == "TaskDuration")

            before = busy()
            for _ in range(8):
                recorded.add_round(run)
                with page.expect_response("**/history*"):
                    pass
            drawn(rounds + 8)
            times["browser's work for a new round"] = (busy() - before) / 8
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: measure(Path(scratch, name), *case) for name, case in CASES.items()}
    base = next(iter(found.values()))
    print(f"{'':32}" + "".join(f"{name:>24}" for name in found))
    for row, short in base.items():
        cells = (
            f"{times[row] * 1000:.1f} ms ({times[row] / short:.1f})" for times in found.values()
        )
        print(f"{row:32}" + "".join(f"{cell:>24}" for cell in cells))


if __name__ == "__main__":
    main()
