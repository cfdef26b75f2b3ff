"""What the two ways of sending answers over HTTP share: the school's own API, and xAPI."""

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
    """`index` is the place in a batch of the answer at fault, from 0."""

    detail: str
    index: int | None = None


class Turns:
    """Changes wait here for their turn, and not in the threads that readers need."""

    def __init__(self) -> None:
        self._one_at_a_time = anyio.CapacityLimiter(1)

    async def __call__(self, change: Callable[[], Result]) -> Result:
        return await anyio.to_thread.run_sync(change, limiter=self._one_at_a_time)


def parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        place = (
            f", from character {error.pos} on" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise Refused(f"The body is not JSON{place}.") from None
