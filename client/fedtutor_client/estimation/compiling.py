"""How the loops that run once for each answer are compiled.

numba keeps compiled code on disk, and notices a change only in the function's own file. So a
compiled function must not call one from another file, or read a constant there that may change.
"""

from collections.abc import Callable
from typing import TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile it at its first call. Other threads run while it does."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """For a function that only compiled functions call."""
    inline = register_jitable(forceinline=True, error_model="numpy")
    return inline(function)
