"""Reads Parquet with size checks, since one stored value can fill millions of cells."""

from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.parsing import limits
from fedtutor_client.data.parsing.sources import File
from fedtutor_common.errors import InputError


def read_parquet_table(file: File) -> Any:
    """Return the whole file as an Arrow table."""
    from pyarrow.parquet import ParquetFile

    require = partial(
        limits.require_safe_expansion, file.name, packed=file.size, remedy="save it as CSV"
    )
    with file.open() as stream, suppress(pa.ArrowException, KeyError, ValueError, OverflowError):
        stated, names = (whole := ParquetFile(stream)).metadata, whole.schema_arrow.names
        limits.require_count(file.name, stated.num_rows)
        limits.require_columns(file.name, len(names))
        groups = [*map(stated.row_group, range(stated.num_row_groups))]
        require(size := sum(group.total_byte_size for group in groups))
        # Inspecting a column's damaged metadata makes Arrow abort the process, whereas reading
        # raises an exception. So one row is read first.
        flat = [one.name for one in whole.schema_arrow if not pa.types.is_nested(one.type)]
        next(ParquetFile(stream, pre_buffer=True).iter_batches(1, columns=flat), None)
        parts = [group.column(at) for group in groups for at in range(group.num_columns)]
        require(size := size + sum(part.num_values for part in parts))
        # Texts stay dictionary-encoded until their size is checked. Delta-encoded columns cannot
        # be read that way.
        deltas = {p.path_in_schema for p in parts if "BYTE_ARRAY" in "".join(p.encodings)}
        reader = ParquetFile(stream, read_dictionary=[*{p.path_in_schema for p in parts} - deltas])
        batches = []
        for batch in reader.iter_batches(256 if deltas else 1 << 18):
            require(size := size + sum(map(_unpacked_bytes, batch.columns)))
            batch.validate(full=True)
            batches.append(batch)
        return pa.Table.from_batches(batches, reader.schema_arrow)
    raise InputError(f"{file.name} is not a Parquet table; export it again.")


def _unpacked_bytes(cells: Any) -> int:
    if pa.types.is_nested(cells.type):
        inner = cells.flatten() if pa.types.is_struct(cells.type) else [cells.values]
        return sum(map(_unpacked_bytes, inner))
    if not pa.types.is_dictionary(cells.type):
        return int(cells.nbytes) // 8
    lengths = pc.binary_length(cells.dictionary.cast(pa.large_string()))
    return int(pc.sum(lengths.take(cells.indices), min_count=0).as_py())
