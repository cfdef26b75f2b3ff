"""How an error ends a command: one line on standard error, and an exit status."""

import sqlite3
import sys
from collections.abc import Callable

from fedtutor_common.errors import FedtutorError

ERROR_PREFIX = "Error: "
_EXTRAS = {
    "site": ("torch", "pandas", "pyarrow", "numba", "opacus", "scipy", "tree_sitter"),
    "research": ("matplotlib", "sklearn", "xgboost"),
}


def run_as_command(command: Callable[[], object]) -> None:
    """Exit with 0 when done, 1 on failure, and 2 on bad input or usage."""
    try:
        command()
    except FedtutorError as error:
        _fail(str(error), error.exit_status)
    except ModuleNotFoundError as error:
        for extra, modules in _EXTRAS.items():
            if error.name in modules:
                _fail(f"This command needs {error.name}: pip install 'fedtutor[{extra}]'.", 1)
        raise
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.", 1)
    except sqlite3.OperationalError as error:
        _fail(f"A database cannot be used ({error}); check that its disk has room.", 1)


def _fail(message: str, status: int) -> None:
    print(ERROR_PREFIX + message, file=sys.stderr)
    sys.exit(status)
