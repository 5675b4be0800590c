"""Other libraries' data as ours: Polars' frames and series, and scikit-fda's curves."""

from typing import Any

import numpy as np
import pandas as pd

from bayesfda.data.curves import EVEN_STEPS, Curves
from bayesfda.data.numbers import as_pandas


def as_native(value: Any) -> Any:
    """Anything else comes back as it is. Neither library is imported."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    is_curves = "skfda" in libraries and hasattr(value, "dim_domain")
    return _from_skfda(value) if is_curves else as_pandas(value)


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
    grid = np.linspace(*data.domain_range[0], max(EVEN_STEPS, 4 * data.n_basis))
    return Curves(data(grid)[..., 0], grid)
