"""Other libraries' data as ours: Polars' frames and series, and scikit-fda's curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesfda.data.curves import EVEN_STEPS, Curves, Samples
from bayesfda.data.numbers import as_pandas


def as_native(value: Any) -> Any:
    """Anything else comes back as it is. Neither library is imported."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_curves = "skfda" in libraries and hasattr(value, "dim_domain")
    return _from_skfda(value) if is_curves else as_pandas(value)


def stacked(parts: Sequence[Curves]) -> Curves:
    """One set of curves from several. scikit-learn splits Curves into lists of single curves."""
    first = parts[0]
    ids, grid = first.ids.append([part.ids for part in parts[1:]]), first.grid
    if not all(part.grid is grid or np.array_equal(part.grid, grid) for part in parts):
        grid = np.unique(np.concatenate([part.grid for part in parts]))
    elif not any(part.is_ragged for part in parts):
        samples = Samples(np.vstack([part.values for part in parts]), grid)
        return Curves.from_samples(samples, ids, first.matching)
    _, columns, values = zip(*(part.observations() for part in parts), strict=True)
    times = np.concatenate([part.grid[own] for part, own in zip(parts, columns, strict=True)])
    starts = np.cumsum(np.concatenate([[0], *(part.counts for part in parts)]))
    samples = Samples(np.concatenate(values), grid, np.searchsorted(grid, times), starts)
    return Curves.from_samples(samples, ids, first.matching)


def _from_skfda(data: Any) -> Curves:
    if (data.dim_domain, data.dim_codomain) != (1, 1):
        raise ValueError(
            f"These functions go from {data.dim_domain} to {data.dim_codomain} dimensions, but a "
            "curve goes from 1 to 1. Take one coordinate, as in X.coordinates[0]."
        )
    if hasattr(data, "start_indices"):  # irregular
        rows = np.searchsorted(data.start_indices, np.arange(len(data.values)), "right") - 1
        table = pd.DataFrame({"id": rows, "t": data.points[:, 0], "value": data.values[:, 0]})
        samples = Curves.from_long(table).samples
        return Curves.from_samples(samples, pd.RangeIndex(len(data)), "position")
    if hasattr(data, "data_matrix"):
        return Curves(data.data_matrix[..., 0], data.grid_points[0])
    low, high = data.domain_range[0]
    grid = np.linspace(low, high, max(EVEN_STEPS, 4 * data.n_basis))
    return Curves(data(grid)[..., 0], grid)
