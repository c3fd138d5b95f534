"""Refuses to trace a table. A trace would keep the rows that it saw, whatever ids come later."""

from typing import Any

import torch
from torch import nn

from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError
from rowbank.torch import _internals


def is_jit_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


def refuse_tracing(table: Table) -> None:
    if is_jit_tracing() or torch.compiler.is_exporting() or _internals.is_in_transform():
        raise traced_error(table.name)


def traced_error(name: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"table {name!r} is on Rowbank's servers, so a model that uses it cannot be traced, "
        "scripted, exported or transformed by torch.func. Do that to rowbank.torch.to_local(model)"
    )


def guard(module: nn.Module, table_name: str) -> None:
    """Makes a module refuse torch.export, which replaces its weights before it calls it."""
    if "_table_name" not in vars(module):
        module.register_forward_pre_hook(refuse_export)
    vars(module)["_table_name"] = table_name


def unguard(module: nn.Module) -> None:
    vars(module).pop("_table_name", None)
    _internals.remove_hooks(module, [refuse_export])


def refuse_export(module: Any, inputs: object = ()) -> None:
    """Pickles of whole models name this hook."""
    if torch.compiler.is_exporting():
        raise traced_error(module._table_name)
