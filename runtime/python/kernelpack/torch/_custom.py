"""A user's operation as one of PyTorch's operators."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _native
from ._values import download


def custom_op(operation: _native.Operation) -> Callable[..., None]:
    """Registers an operation from `kernelpack.load` as `torch.ops.kernelpack.NAME`, and returns that.

    `torch.compile` can trace it, with any backend, and knows which tensors it writes. CPU tensors go to the GPU,
    and those that are written come back.
    """
    parameters, declarations = operation._parameters, []
    for position, (name, dtype, is_written) in enumerate(parameters):
        if is_written is None:
            declarations.append(f"{'SymInt' if 'int' in dtype or 'float8' in dtype else 'float'} {name}")
        else:
            declarations.append(f"Tensor(a{position}!) {name}" if is_written else f"Tensor {name}")
    if operation._dimensions:
        declarations += ["*", *(f"SymInt {name}" for name in operation._dimensions)]

    def run(*arguments: Any, **sizes: int) -> None:
        is_on_host = not any(isinstance(one, torch.Tensor) and one.is_cuda for one in arguments)
        moved = [_native.to_array(one, None) if is_on_host and torch.is_tensor(one) else one for one in arguments]
        operation(*moved, **sizes)
        for argument, array, (_, _, is_written) in zip(arguments, moved, parameters):
            if is_on_host and is_written:
                argument.copy_(download(array))

    written = [name for name, _, is_written in parameters if is_written]
    schema = f"({', '.join(declarations)}) -> ()"
    operator = torch.library.custom_op(f"kernelpack::{operation.name}", run, mutates_args=written, schema=schema)
    operator.register_fake(lambda *_, **__: None)
    return operator
