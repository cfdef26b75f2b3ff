import time
import weakref

import pyarrow as pa
import pyarrow.csv
import pytest

from fedtutor_client.data.parsing.csv_batches import csv_batches

OPTIONS = pyarrow.csv.ReadOptions(use_threads=False, block_size=64, column_names=["a", "b"])
GOOD, RAGGED, ENDLESS = b"1,2\n" * 16, b"1,2,3,4\n" * 8, b"x" * 64


def slow_file(*blocks):
    """Its `read` gives these, and then good blocks for ever. An exception among them is raised."""
    waiting = list(blocks)

    def read(size):
        time.sleep(0.02)
        if isinstance(block := waiting.pop(0) if waiting else GOOD, Exception):
            raise block
        return block

    return read


@pytest.mark.parametrize("blocks", [[RAGGED], [GOOD, GOOD, RAGGED], [GOOD, ENDLESS, ENDLESS]])
def test_arrow_has_let_go_of_the_file_after_a_bad_row(blocks):
    held = weakref.ref(read := slow_file(*blocks))
    with pytest.raises(pa.ArrowInvalid):
        list(csv_batches(read, OPTIONS))
    del read
    assert held() is None


def test_arrow_has_let_go_of_the_file_when_the_caller_leaves_early():
    held = weakref.ref(read := slow_file())
    batches = csv_batches(read, OPTIONS)
    assert next(batches).num_rows == 16
    batches.close()
    del read, batches
    assert held() is None


def test_an_error_in_reading_reaches_the_caller():
    with pytest.raises(EOFError, match="cut off"):
        list(csv_batches(slow_file(GOOD, EOFError("cut off")), OPTIONS))
