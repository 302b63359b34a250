"""A model's cosines and sines, as the kernel of a rotary embedding takes them."""

import torch
from torch import Tensor

from ._values import Order, Value, beside


class Angles:
    """It lives for one run of a graph, in which all layers that rotate by these angles share what it makes."""

    def __init__(self, *tables: Tensor) -> None:
        """They are the cosines and the sines, or one table of complex numbers."""
        self.given = (tables[0].real, tables[0].imag) if len(tables) == 1 else tables
        self.tables: list[Value] = []
        self.positions: dict[object, Value] = {}

    def sizes(self, order: Order) -> list[int]:
        """Those of the tables, as they are broadcast against an input whose axes are taken in this order."""
        shape = self._shape(len(order))
        return [shape[axis] for axis in order]

    def operands(self, input: Value, order: Order, tokens: tuple[int, ...]) -> tuple[Value, Value, Value]:
        """The two tables, and the row in them of each token. Those have the first axes of the order."""
        if not self.tables:
            matrices = (table.reshape(-1, table.shape[-1]).float().resolve_neg().contiguous() for table in self.given)
            self.tables = [beside(input, matrix) for matrix in matrices]
        if (order, tokens) not in self.positions:
            rows = torch.arange(self.tables[0].shape[0], dtype=torch.int32, device=self.given[0].device)
            rows = rows.view(*self._shape(len(order))[:-1], 1).permute(order).reshape(self.sizes(order)[: len(tokens)])
            self.positions[order, tokens] = beside(input, rows.expand(tokens).contiguous().view(1, -1))
        return self.tables[0], self.tables[1], self.positions[order, tokens]

    def _shape(self, rank: int) -> list[int]:
        return [1] * (rank - self.given[0].dim()) + list(self.given[0].shape)
