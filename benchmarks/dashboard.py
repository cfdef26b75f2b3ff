"""What watching costs with 1,000 stored rounds, as a ratio to 10 rounds. Both have 50 sites."""

import tempfile
from pathlib import Path
from statistics import median

import httpx

from benchmarks.timing import seconds
from fedtutor_server import monitoring
from tests.support.browser import opened
from tests.support.recorded import Recorded

SITES = [f"School {number}" for number in range(50)]


def measure(folder: Path, rounds: int) -> dict[str, float]:
    recorded = Recorded(folder, SITES)
    run = recorded.start(rounds=2000)
    for _ in range(rounds):
        recorded.add_round(run)
    with (
        monitoring.serving(folder, port=0) as link,
        httpx.Client(base_url=link, trust_env=False, timeout=60) as client,
    ):
        times = {"first request after a restart": seconds(lambda: client.get("metrics"))}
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
        few, many = (measure(Path(scratch, str(rounds)), rounds) for rounds in (10, 1000))
    print(f"{'':32}{'10 rounds':>12}{'1,000 rounds':>14}{'ratio':>8}")
    for name, short in few.items():
        long = many[name]
        print(f"{name:32}{short * 1000:9.1f} ms{long * 1000:11.1f} ms{long / short:8.1f}")


if __name__ == "__main__":
    main()
