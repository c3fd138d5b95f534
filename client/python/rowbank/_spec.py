"""What a table is: how its rows start and how they learn. See docs/reference/optimizers.md."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

from rowbank._arrays import as_float, as_id, as_int, as_text
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._keys import Keys, as_keys
from rowbank._policies import ADMIT_WINDOW

_MAX_DIM = 65_536
_DTYPES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class _Settings:
    """A name and named settings, as in core/settings.h."""

    _name: ClassVar[str]

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            what = f"{field.name} of {type(self).__name__}"
            if field.type is bool:
                if not isinstance(value, bool | np.bool_):
                    raise InvalidTypeError(f"{what} must be True or False, not {value!r}")
                value = bool(value)
            elif field.type is float:
                value = as_float(value, what)
            elif isinstance(value, tuple | list) and len(value) == 2:
                value = (as_float(value[0], what), as_float(value[1], what))
            else:
                raise InvalidTypeError(f"{what} must be a pair of numbers, not {value!r}")
            object.__setattr__(self, field.name, value)


@dataclass(frozen=True)
class Optimizer(_Settings):
    """The base of the optimizers, which run on the servers.

    One moves only the rows that a push names, after summing the gradients of duplicate ids. Each
    also takes:

        weight_decay            adds `weight_decay * row` to the gradient (L2), or
        decoupled_weight_decay  if true, shrinks the row by `lr * weight_decay` instead (as AdamW)
        max_norm                if above zero, rescales an updated row to at most this L2 norm
    """

    lr: float
    _: KW_ONLY
    decoupled_weight_decay: bool = False
    max_norm: float = 0.0


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with momentum on the touched rows."""

    _name = "sgd"
    lr: float = 1e-3
    momentum: float = 0.0
    nesterov: bool = False
    _: KW_ONLY
    weight_decay: float = 0.0


@dataclass(frozen=True)
class _Adagrad(Optimizer):
    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class Adagrad(_Adagrad):
    """Adagrad with one accumulator for each element, as torch.optim.Adagrad."""

    _name = "adagrad"


@dataclass(frozen=True)
class RowwiseAdagrad(_Adagrad):
    """Adagrad with one accumulator for each row, as in FBGEMM."""

    _name = "rowwise_adagrad"


@dataclass(frozen=True)
class _Adam(Optimizer):
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Adam(_Adam):
    """Lazy Adam, as torch.optim.SparseAdam. Bias correction uses the table's step."""

    _name = "adam"


@dataclass(frozen=True)
class RowwiseAdam(_Adam):
    """Adam with one second moment for each row, as FBGEMM's partial row-wise Adam."""

    _name = "rowwise_adam"


@dataclass(frozen=True)
class Ftrl(Optimizer):
    """Follow the regularized leader, as TensorFlow's kernel and with Keras's defaults."""

    _name = "ftrl"
    lr: float = 1e-3
    lr_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1: float = 0.0
    l2: float = 0.0
    l2_shrinkage: float = 0.0
    beta: float = 0.0
    _: KW_ONLY
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Initializer(_Settings):
    """The base of the initializers.

    One gives the value of a row that was never written, as a function of the table's seed, the id
    and the column. Such a row takes no space.
    """


@dataclass(frozen=True)
class Zeros(Initializer):
    """All zeros."""

    _name = "zeros"


@dataclass(frozen=True)
class Constant(Initializer):
    """One value everywhere."""

    _name = "constant"
    value: float = 0.0


@dataclass(frozen=True)
class Uniform(Initializer):
    """A uniform distribution from `low` to `high`."""

    _name = "uniform"
    low: float = -0.05
    high: float = 0.05


@dataclass(frozen=True)
class Normal(Initializer):
    """A normal distribution."""

    _name = "normal"
    mean: float = 0.0
    std: float = 0.01


@dataclass(frozen=True)
class TruncatedNormal(Initializer):
    """A normal distribution cut off at two deviations from its mean, as TensorFlow's."""

    _name = "truncated_normal"
    mean: float = 0.0
    std: float = 0.01


@dataclass(frozen=True, kw_only=True)
class TableInfo:
    """A table's spec, and its counts at the time of the call."""

    name: str
    dim: int
    rows: int | None
    padding_id: int | None
    optimizer: Optimizer
    init: Initializer
    seed: int
    dtype: str = "float32"
    rows_stored: int
    """Rows that have been written and not deleted."""
    step: int
    """The highest step of any push."""
    nnz: int | None = None
    """The entries of a sparse variable's pattern. None for a dense table."""
    admit_after: int = 1
    admit_window: int = ADMIT_WINDOW
    expire_after_steps: int = 0
    expire_after_seconds: int = 0
    keep_changes_seconds: int = 0
    frozen: bool = False
    altered: tuple[str, ...] = ()
    """The settings that `Table.alter` has changed, which `create_table` no longer compares."""
    keys: str = "integer"
    padding_key: str | None = None
    temporary: bool = False
    """Whether it holds a copy's rows, and is dropped when the process that made it ends."""
    writers: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The clients that have written to it in the last minute, and are still connected."""


_OPTIMIZERS = (SGD, Adagrad, RowwiseAdagrad, Adam, RowwiseAdam, Ftrl)
_INITIALIZERS = (Zeros, Constant, Uniform, Normal, TruncatedNormal)
_S = TypeVar("_S", bound=_Settings)


def encode_spec(
    name: str,
    dim: int,
    rows: int | None,
    padding_id: int | None,
    optimizer: Optimizer,
    init: Initializer,
    seed: int | None,
    dtype: Any,
    keys: str = "integer",
    padding_key: str | bytes | None = None,
) -> dict[str, Any]:
    """A spec as the extension takes it. The C++ client checks the settings' ranges."""
    with Checking(as_text(name, "a table's name")):
        if isinstance(padding_id, str | bytes):
            raise InvalidTypeError("padding_id must be an integer; a string goes in padding_key")
        return {
            "name": name,
            "dim": as_int(dim, "dim", 1, _MAX_DIM),
            "rows": None if rows is None else as_int(rows, "rows", 1),
            "padding_id": None if padding_id is None else as_id(padding_id, "padding_id"),
            "optimizer": encode_optimizer(optimizer),
            "init": encode_init(init),
            "seed": None if seed is None else as_int(seed, "seed", 0, 2**64 - 1),
            "dtype": as_dtype(dtype, "dtype"),
            "keys": as_text(keys, "keys"),
            "padding_key": None if padding_key is None else _as_key(padding_key, "padding_key"),
        }


def encode_optimizer(optimizer: Optimizer) -> tuple[str, dict[str, Any]]:
    return _encode(optimizer, _OPTIMIZERS, "optimizer")


def encode_init(init: Initializer) -> tuple[str, dict[str, Any]]:
    return _encode(init, _INITIALIZERS, "init")


def state_widths(optimizer: Optimizer, dim: int) -> dict[str, int]:
    """Returns the floats of each part of a row's state, in order and under PyTorch's names."""
    if isinstance(optimizer, SGD):
        return {"momentum_buffer": dim} if optimizer.momentum else {}
    if isinstance(optimizer, Ftrl):
        return {"accumulator": dim, "linear": dim}
    squares = 1 if isinstance(optimizer, RowwiseAdagrad | RowwiseAdam) else dim
    if isinstance(optimizer, _Adagrad):
        return {"sum": squares}
    return {"exp_avg": dim, "exp_avg_sq": squares}


def keep_same_state(one: Optimizer, other: Optimizer) -> bool:
    """Whether either optimizer can go on from the state that the other has left."""
    return type(one) is type(other) and state_widths(one, 2) == state_widths(other, 2)


def decode_info(fields: dict[str, Any]) -> TableInfo:
    """Reads a spec that the extension has made. That of a handle has no counts, so they are 0."""
    fields = {"rows_stored": 0, "step": 0, "temporary": False, "writers": (), **fields}
    info = {field.name: fields[field.name] for field in dataclasses.fields(TableInfo)}
    info["optimizer"] = _decode(fields["optimizer"], _OPTIMIZERS)
    info["init"] = _decode(fields["init"], _INITIALIZERS)
    info["altered"], info["writers"] = tuple(fields["altered"]), tuple(fields["writers"])
    return TableInfo(**info)


def check_fits(own: TableInfo, other: TableInfo, what: str, may_grow: bool = False) -> None:
    """Refuses a table `other` that a layer built on `own` could not use in its place."""
    if (own.nnz is None) != (other.nnz is None):
        own_kind, its = ("dense", "sparse") if own.nnz is None else ("sparse", "dense")
        raise InvalidArgumentError(f"table {own.name!r} is {own_kind}, but {what} is {its}")
    for field in ("dim", "keys", "rows", "padding_id"):
        ours, theirs = getattr(own, field), getattr(other, field)
        has_grown = field == "rows" and may_grow and ours and theirs and theirs > ours
        if ours != theirs and not has_grown:
            raise InvalidArgumentError(
                f"table {own.name!r} has {field}={ours}, but {what} has {field}={theirs}"
            )


def as_dtype(dtype: Any, what: str) -> str:
    """The name of a dtype, given as that or as NumPy's or a framework's type."""
    # NumPy's types are classes, and the frameworks' print as "torch.float32" or have a name.
    name = dtype.__name__ if isinstance(dtype, type) else str(getattr(dtype, "name", dtype))
    name = name.split(".")[-1]
    if name not in _DTYPES:
        raise InvalidArgumentError(f"{what} must be float32, float16 or bfloat16, not {dtype!r}")
    return name


def _as_key(key: Any, what: str) -> Keys:
    if not isinstance(key, str | bytes):
        raise InvalidTypeError(f"{what} must be str or bytes, not {key!r}")
    return as_keys(key, what)


def _encode(value: _S, kinds: tuple[type[_S], ...], what: str) -> tuple[str, dict[str, Any]]:
    if not isinstance(value, kinds):
        names = ", ".join(f"rowbank.{kind.__name__}()" for kind in kinds)
        raise InvalidTypeError(f"{what} must be one of {names}; not {value!r}")
    settings = dict(vars(value))
    if "betas" in settings:
        settings["beta1"], settings["beta2"] = settings.pop("betas")
    return value._name, settings


def _decode(encoded: tuple[str, dict[str, Any]], kinds: tuple[type[_S], ...]) -> _S:
    name, settings = encoded[0], dict(encoded[1])
    if "beta1" in settings:
        settings["betas"] = (settings.pop("beta1"), settings.pop("beta2"))
    return next(kind for kind in kinds if kind._name == name)(**settings)
