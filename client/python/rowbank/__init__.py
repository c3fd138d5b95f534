"""Embedding tables on a parameter server.

    with rowbank.local("data") as bank:
        users = bank.create_table("users", dim=64, optimizer=rowbank.Adagrad(lr=0.05))
        rows = users.lookup(ids)
        users.push(ids, gradients)

`rowbank.torch`, `rowbank.keras` and `rowbank.jax` serve the frameworks, which this does not import.
"""

from rowbank._bags import Bags
from rowbank._bank import Bank, SparseVariable, Table, connect
from rowbank._changes import ChangeBatch
from rowbank._entries import PatternValues
from rowbank._errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    FrozenError,
    InvalidArgumentError,
    InvalidTypeError,
    LiveRowsWarning,
    NotFiniteWarning,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    RankError,
    ResourceExhaustedError,
    StaleCursorError,
    UnauthenticatedError,
    UnfinishedWriteWarning,
    WriteOutcome,
)
from rowbank._extension import native as _extension_module
from rowbank._housekeeping import Dropped, NamespaceInfo, Quota
from rowbank._inspection import Neighbor, NormStats, RowState, RowSummary, ShardStats, TableStats
from rowbank._keys import key_id
from rowbank._limits import max_tensor_bytes, set_max_tensor_bytes
from rowbank._local import local
from rowbank._pending import Pending
from rowbank._pipeline import Pipeline, pipeline
from rowbank._product import SavedProduct, spmm
from rowbank._saved_lookup import SavedLookup
from rowbank._slices import IndexedSlices
from rowbank._snapshots import BackupInfo, SnapshotInfo, TableDiff, describe_backup
from rowbank._spec import (
    SGD,
    Adagrad,
    Adam,
    Constant,
    Ftrl,
    Initializer,
    Normal,
    Optimizer,
    RowwiseAdagrad,
    RowwiseAdam,
    TableInfo,
    TruncatedNormal,
    Uniform,
    Zeros,
)
from rowbank._transfer import ExportResult, ImportPreview

__version__: str = _extension_module.VERSION

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AlreadyExistsError",
    "BackupInfo",
    "Bags",
    "Bank",
    "ChangeBatch",
    "Constant",
    "DataLossError",
    "DeadlineExceededError",
    "Dropped",
    "Error",
    "ExportResult",
    "FailedPreconditionError",
    "FrozenError",
    "Ftrl",
    "ImportPreview",
    "IndexedSlices",
    "Initializer",
    "InvalidArgumentError",
    "InvalidTypeError",
    "LiveRowsWarning",
    "NamespaceInfo",
    "Neighbor",
    "NormStats",
    "Normal",
    "NotFiniteWarning",
    "NotFoundError",
    "Optimizer",
    "OutOfRangeError",
    "PatternValues",
    "Pending",
    "PermissionDeniedError",
    "Pipeline",
    "Quota",
    "RankError",
    "ResourceExhaustedError",
    "RowState",
    "RowSummary",
    "RowwiseAdagrad",
    "RowwiseAdam",
    "SavedLookup",
    "SavedProduct",
    "ShardStats",
    "SnapshotInfo",
    "SparseVariable",
    "StaleCursorError",
    "Table",
    "TableDiff",
    "TableInfo",
    "TableStats",
    "TruncatedNormal",
    "UnauthenticatedError",
    "UnfinishedWriteWarning",
    "Uniform",
    "WriteOutcome",
    "Zeros",
    "connect",
    "describe_backup",
    "key_id",
    "local",
    "max_tensor_bytes",
    "pipeline",
    "set_max_tensor_bytes",
    "spmm",
]

# Tracebacks and pickles show the public names, which outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
