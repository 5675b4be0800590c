"""Sampling a density for a result of the toolbox."""

import numpy as np

from bayesfda.arrays import Array
from bayesfda.components.whitening import Whitened
from bayesfda.engines.advi import sample_advi
from bayesfda.engines.nuts import sample_density
from bayesfda.engines.options import Options
from bayesfda.fit import Run


def sample(density: Whitened, options: Options, rng: np.random.Generator) -> tuple[Array, Run]:
    """Points, and a Run that still lacks its scalars and its checks."""
    run = Run(options.method, options.chains, options.count, int(rng.integers(2**32)))
    sampler = sample_density if options.method == "nuts" else sample_advi
    points, found = sampler(density, options, rng)
    (run.statistics if options.method == "nuts" else run.diagnostics).update(found)
    return points, run


def normal_draws(seed: int, rows: slice, shape: tuple[int, ...]) -> Array:
    """Standard normals for some rows, which do not depend on how the rows are split up."""
    generators = (np.random.default_rng([seed, row]) for row in range(rows.start, rows.stop))
    return np.array([generator.standard_normal(shape) for generator in generators])
