"""How the loops that run once for each answer are compiled.

numba keeps compiled code on disk, and notices a change only in the function's own file. So a
compiled function must not call one from another file, or read a constant there that may change.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile it at its first call. Other threads run while it does."""
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """For a function that only compiled functions call."""
    inline = register_jitable(forceinline=True, error_model="numpy")
    return inline(function)
