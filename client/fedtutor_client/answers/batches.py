"""Helpers for both ways of sending answers over HTTP: the school's own API, and xAPI."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import anyio

from fedtutor_client.answers.types import Refused

MOST_BATCH_BYTES = 8 * 2**20
MOST_BATCH_ANSWERS = 10_000

Result = TypeVar("Result")


@dataclass(frozen=True)
class Refusal:
    """Why a request was refused. `index` is the position of the faulty answer in its batch,
    counting from 0."""

    detail: str
    index: int | None = None


class WriteQueue:
    """Runs writes in a worker thread, one at a time.

    A waiting write holds no thread, so the thread pool stays free for requests that only read.
    """

    def __init__(self) -> None:
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def __call__(self, change: Callable[[], Result]) -> Result:
        return await anyio.to_thread.run_sync(change, limiter=self._one_at_a_time)


def parse_json_body(body: bytes) -> object:
    """Parse a request's body as JSON. Raises `Refused` if it is not JSON."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        place = (
            f", from character {error.pos} on" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise Refused(f"The body is not JSON{place}.") from None
