"""The hooks that Rowbank installs in PyTorch for the whole process, once it has a layer."""

import functools

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from rowbank.torch import _ddp, _state_dict, _step_hooks, _tracing
from rowbank.torch._weight import TableWeight


@functools.cache
def install() -> None:
    register_module_parameter_registration_hook(_on_parameter)
    _ddp.install()
    _step_hooks.install()


def _on_parameter(module: nn.Module, name: str, parameter: nn.Parameter | None) -> None:
    """Any module may be tied to a table's weight, and then has it in its state dict."""
    if isinstance(parameter, TableWeight):
        _state_dict.install(module)
        _tracing.guard(module, parameter._placement.name)
