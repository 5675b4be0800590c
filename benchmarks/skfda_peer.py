"""Times scikit-fda on the curves in a .npy file, and saves each result beside it."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from skfda import FDataGrid
from skfda.misc.operators import LinearDifferentialOperator
from skfda.misc.regularization import L2Regularization
from skfda.preprocessing.dim_reduction import FPCA
from skfda.preprocessing.smoothing import BasisSmoother, validation
from skfda.representation.basis import BSplineBasis

path = Path(sys.argv[1])
values = np.load(path)
grid = np.linspace(0, 1, values.shape[1])


def smooth():
    X, penalty = FDataGrid(values, grid), L2Regularization(LinearDifferentialOperator(2))
    smoother = BasisSmoother(BSplineBasis(n_basis=20), regularization=penalty)
    scoring = validation.LinearSmootherGeneralizedCVScorer()
    search = validation.SmoothingParameterSearch(smoother, np.logspace(-6, -2, 7), scoring=scoring)
    return search.fit(X).transform(X).data_matrix[..., 0]


def components(size):
    X, fit = FDataGrid(values, grid), FPCA(4)
    fit.fit_transform(X.to_basis(BSplineBasis(n_basis=size)) if size else X)
    return fit.components_(grid)[..., 0]


calls = {
    "smooth skfda GCV": smooth,
    "fpca skfda on 15 B-splines": lambda: components(15),
    "fpca skfda unsmoothed": lambda: components(None),
}
seconds = {}
for name, call in calls.items():
    for _ in range(4):
        start, result = time.perf_counter(), call()
        seconds[name] = min(seconds.get(name, np.inf), time.perf_counter() - start)
    np.save(path.with_name(f"{name}.npy"), result)
print(json.dumps(seconds))
