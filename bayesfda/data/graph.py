"""Graphs of neighbouring regions, from the forms in which users hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfda.arrays import Array
from bayesfda.data.numbers import as_numbers, level_name
from bayesfda.stored import Stored


@dataclass(frozen=True, eq=False)
class Graph(Stored):
    """An undirected graph. `naming` says how its nodes got their names.

    "complete": every region is named; "edges": only regions with a neighbour; "position": none.
    """

    nodes: tuple[str, ...]
    edges: Array  # (edges, 2), with the smaller node first
    weights: Array
    naming: str

    @classmethod
    def of(cls, value: Any, name: str) -> "Graph":
        if hasattr(value, "nodes") and hasattr(value, "edges"):  # as in NetworkX
            return cls._from_pairs(
                list(value.nodes), [edge[:2] for edge in value.edges], "complete"
            )
        if isinstance(value, Mapping):
            pairs = [(node, other) for node, others in value.items() for other in _as_list(others)]
            return cls._from_pairs(list(value), pairs, "complete")
        if isinstance(value, pd.DataFrame):
            rows, columns = (list(map(level_name, labels)) for labels in value.axes)
            unnamed = isinstance(value.index, pd.RangeIndex) and set(rows) != set(columns)
            if unnamed and len(rows) == len(columns) != 2:
                rows = columns  # as read from a file with a header and no row names
            if sorted(rows) == sorted(columns):
                matrix = as_numbers(value, name)[:, pd.Index(columns).get_indexer(rows)]
                return cls._from_matrix(tuple(rows), matrix, "complete", name)
        shape = value.shape if hasattr(value, "shape") else np.shape(np.array(value, dtype=object))
        if len(shape) == 2 and shape[0] == shape[1] != 2:
            matrix = value if sparse.issparse(value) else as_numbers(value, name)
            return cls._from_matrix(tuple(map(str, range(shape[0]))), matrix, "position", name)
        if len(shape) == 2 and shape[1] == 2 and not sparse.issparse(value):
            pairs = np.array(value, dtype=object).tolist()
            links = {(row, end) for row, pair in enumerate(pairs) for end in pair}
            if len(pairs) <= 3 or links != {(end, row) for row, end in links}:
                return cls._from_pairs([], pairs, "edges")
            # Otherwise it could as well list each region's two neighbours.
        raise ValueError(
            f"The graph {name!r} must be a dict of each region's neighbours, pairs of neighbours, "
            "a square adjacency matrix or a NetworkX graph."
        )

    @classmethod
    def _from_pairs(cls, nodes: list[Any], pairs: list[Any], naming: str) -> "Graph":
        pairs = [pair for pair in pairs if not any(pd.isna(end) is True for end in pair)]
        names = [level_name(node) for node in [*nodes, *(end for pair in pairs for end in pair)]]
        codes, levels = pd.factorize(np.array(names, dtype=object))
        edges = np.unique(np.sort(codes[len(nodes) :].reshape(-1, 2), axis=1), axis=0)
        edges = edges[edges[:, 0] != edges[:, 1]]
        return cls(tuple(levels), edges, np.ones(len(edges)), naming)

    @classmethod
    def _from_matrix(cls, nodes: tuple[str, ...], matrix: Any, naming: str, name: str) -> "Graph":
        matrix = sparse.csr_array(matrix, dtype=float)
        if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
            raise ValueError(f"The adjacency matrix {name!r} must hold numbers from 0 up.")
        if matrix.diagonal().any() and (matrix != matrix.T).nnz:
            raise ValueError(
                f"The graph {name!r} is square but is no adjacency matrix. Give edges as pairs."
            )
        upper = sparse.triu(matrix.maximum(matrix.T), k=1, format="coo")
        return cls(nodes, np.column_stack(upper.coords), upper.data, naming)


def _as_list(neighbours: Any) -> list[Any]:
    """A river's reach may name just the one downstream of it, or none."""
    return [neighbours] if pd.api.types.is_scalar(neighbours) else list(neighbours)
