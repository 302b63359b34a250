"""The backend behind `torch.compile(model, backend="kernelpack")`, which works without this import.

PyTorch traces a model to a graph of ATen operators, with no mutation in it. Then:

1. `_fusion` replaces operators with calls of `_layers`, each of which is one kernel with its epilogue.
   Once it is known which inputs are weights, `_gating` joins some of those.
2. `_placement` adds the copies and the changes of layout between those and what is left to PyTorch.
3. `_weights` moves all that depends only on weights into a graph of its own, which runs when they change.
"""

from ._backend import Report, backend, explain
from ._custom import custom_op

__all__ = ["Report", "backend", "custom_op", "explain"]
