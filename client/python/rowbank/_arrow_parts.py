"""The Parquet and Arrow files that make one table, each read in bounded memory."""

import contextlib
import json
import mmap
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_ENDINGS = (".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather", ".ipc")
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARRO", b"\xff\xff\xff\xff"
_END_OF_STREAM = _ARROW_STREAM + bytes(4)
_JOINED = "it is several files joined end to end: import a directory of them"
# pyarrow holds a page and a dictionary of each column that it reads, which take up to 3 MiB.
COLUMNS_AT_ONCE = 32
_SMALL_ROW_GROUP_BYTES = 48 << 20

# Some rows of some columns, by their names.
Batch = dict[str, Any]


class Part:
    """One file. It is open only while it is read, since a directory may have thousands."""

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        self.name = name
        """Its path within the directory, or an empty string if it is the only file."""
        with self.explaining():
            self._magic = _magic_of(path)
            if self._magic == _PARQUET:
                with self._parquet() as file:
                    self.schema, self.rows = file.schema_arrow, file.metadata.num_rows
                    self._check_not_joined(file.metadata)
            else:
                self.schema = self._ipc()[2].schema
                self.rows = sum(batch.num_rows for batch in self._ipc_batches())
            self.format = "parquet" if self._magic == _PARQUET else "arrow"
            if len(set(self.schema.names)) < len(self.schema):
                raise ValueError("two columns have the same name")

    def pandas_index(self) -> list[Any]:
        """The names of the columns that hold pandas's index, or a dict for a range."""
        described = (self.schema.metadata or {}).get(b"pandas")
        with self.explaining():
            return list(json.loads(described).get("index_columns", [])) if described else []

    def batches(self, names: Sequence[str], rows: int) -> Iterator[Batch]:
        if self._magic == _PARQUET:
            with self._parquet() as file:
                for group in range(file.num_row_groups):
                    yield from _row_group_batches(file, group, names, rows)
        else:
            yield from map(_by_name, self._ipc_batches(names, rows))

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns pyarrow's errors into ValueErrors that name this part."""
        prefix = f"{self.name}: " if self.name else ""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise OSError(f"{prefix}{error}") from None
            cause = " ".join(str(error).split())
            raise ValueError(
                f"{prefix}pyarrow cannot read it. Is it damaged or cut short? {cause}"
            ) from None
        except ValueError as error:
            raise ValueError(f"{prefix}{error}") from None

    def _parquet(self) -> Any:
        # Without a buffer size, pyarrow reads all of a row group's column at once.
        return pq.ParquetFile(
            pa.OSFile(os.fsencode(self._path)),
            pre_buffer=False,
            buffer_size=64 << 10,
            page_checksum_verification=True,
        )

    def _mapped(self) -> mmap.mmap:
        with self._path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def _check_not_joined(self, metadata: Any) -> None:
        """The footer of the last of some joined files would be read with the rows of the first."""
        if metadata.num_row_groups and metadata.num_columns:
            chunk = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
            end = (
                chunk.dictionary_page_offset or chunk.data_page_offset
            ) + chunk.total_compressed_size
            if self._mapped().find(2 * _PARQUET, end) >= 0:
                raise ValueError(_JOINED)

    def _ipc(self) -> tuple[mmap.mmap, Any, Any]:
        if self._magic not in (_ARROW_FILE, _ARROW_STREAM):
            raise ValueError("the file is neither Parquet nor Arrow")
        source = pa.BufferReader(mapped := self._mapped())
        if self._magic == _ARROW_FILE:
            return mapped, source, pa.ipc.open_file(source)
        if mapped[-len(_END_OF_STREAM) :] != _END_OF_STREAM:
            raise ValueError("the Arrow stream has no end marker: is it cut short?")
        return mapped, source, pa.ipc.open_stream(source)

    def _ipc_batches(self, names: Sequence[str] = (), rows: int = 2**62) -> Iterator[Any]:
        """A file may be one large batch, so its pages are given back as they have been read."""
        mapped, source, reader = self._ipc()
        if self._magic == _ARROW_FILE:
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in reader:
            batch.validate()
            for first in range(0, batch.num_rows, rows):
                some = batch.select(names).slice(first, rows)
                for cells in some.columns:
                    _check_offsets(cells)
                yield some
                mapped.madvise(mmap.MADV_DONTNEED)
            del batch
        if self._magic == _ARROW_STREAM and source.tell() < len(mapped):
            raise ValueError(_JOINED)


def find_parts(path: str) -> tuple[list[Part], list[str]]:
    """Returns the parts in the order of the numbers in their names, and the other files' names."""
    root = Path(path)
    if not root.is_dir():
        return [Part(root, "")], []
    if (root / "_delta_log").exists() or any(root.glob("metadata/*.metadata.json")):
        raise ValueError("a Delta or Iceberg table keeps old files too: write its rows to Parquet")
    if (root / "_temporary").exists():
        raise ValueError("the job that writes the directory has not ended, as '_temporary' shows")
    names: list[str] = []
    others: list[str] = []
    for name in sorted(_files_in(root, ""), key=_natural_order):
        known = _magic_of(root / name) in (_PARQUET, _ARROW_FILE, _ARROW_STREAM)
        # Hugging Face's datasets keep what they have computed beside the rows.
        if re.fullmatch(r"(.*/)?cache-\w+\.arrow", name):
            continue
        (names if known or name.lower().endswith(_ENDINGS) else others).append(name)
    if not names:
        raise ValueError("the directory has no Parquet or Arrow files: name a file in it")
    _check_none_missing(names)
    return [Part(root / name, name) for name in names], others


def partitions_of(parts: list[Part]) -> list[str]:
    """Returns "day" for parts such as day=7/part-0.parquet."""
    names = (name for part in parts for name in re.findall(r"([^/=]+)=[^/]*/", part.name))
    return sorted({name.encode(errors="replace").decode() for name in names})


def is_one_series(parts: list[Part]) -> bool:
    """Whether the parts' names differ first in a number, which leaves no gap."""
    places = zip(*(_natural_order(part.name) for part in parts), strict=False)
    numbers = next((list(pieces) for pieces in places if len(set(pieces)) > 1), [0])
    counts = numbers in (list(range(len(parts))), list(range(1, len(parts) + 1)))
    return counts and not partitions_of(parts)


def _files_in(root: Path, folder: str) -> Iterator[str]:
    for entry in (root / folder).iterdir():
        if not entry.name.startswith((".", "_")):
            name = os.path.join(folder, entry.name)
            yield from _files_in(root, name) if entry.is_dir() else [name]


def _natural_order(name: str) -> list[Any]:
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", name))]


def _check_none_missing(names: list[str]) -> None:
    """For names such as train-00001-of-00004.parquet."""
    found: dict[tuple[str, int], int] = {}
    for match in filter(None, (re.match(r"(.*?)[0-9]+-of-([0-9]+)", name) for name in names)):
        series = match[1], int(match[2])
        found[series] = found.get(series, 0) + 1
    for (stem, total), count in found.items():
        if count < total:
            raise ValueError(f"the directory has only {count} of the {total} parts '{stem}*'")


def _magic_of(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4)


def _check_offsets(cells: Any) -> None:
    """pyarrow takes the bytes of an Arrow file on trust, and its own check is not of a slice."""
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        offsets = cells.offsets.to_numpy()
        if (offsets[1:] < offsets[:-1]).any() or offsets[0] < 0 or offsets[-1] > len(cells.values):
            raise pa.ArrowInvalid("the offsets of a list are out of order")
    elif not pa.types.is_nested(cells.type) and not pa.types.is_dictionary(cells.type):
        cells.validate(full=True)


def _by_name(batch: Any) -> Batch:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def _row_group_batches(file: Any, group: int, names: Sequence[str], rows: int) -> Iterator[Batch]:
    def read(some: Sequence[str]) -> Any:
        return file.iter_batches(rows, [group], some, use_threads=False)

    small = file.metadata.row_group(group).total_byte_size <= _SMALL_ROW_GROUP_BYTES
    if small or len(names) <= COLUMNS_AT_ONCE:
        yield from map(_by_name, read(names))
        return
    # All but the first few columns go through a temporary file, some at a time.
    with tempfile.TemporaryFile(dir=os.environ.get("TMPDIR") or "/var/tmp") as spill:
        spilled: list[list[tuple[Any, int, int]]] = []
        for first in range(COLUMNS_AT_ONCE, len(names), COLUMNS_AT_ONCE):
            spilled.append([])
            schema = None
            for batch in read(names[first : first + COLUMNS_AT_ONCE]):
                schema = schema or batch.schema
                spilled[-1].append((schema, spill.tell(), spill.write(batch.serialize())))
        spill.flush()
        for batch, *places in zip(read(names[:COLUMNS_AT_ONCE]), *spilled, strict=True):
            columns = _by_name(batch)
            for schema, offset, size in places:
                data = os.pread(spill.fileno(), size, offset)
                columns |= _by_name(pa.ipc.read_record_batch(data, schema))
            yield columns
