"""Bayesian functional data analysis: full posteriors for models of curves.

The public names load on first use, so importing the package costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesfda.messages import (
    AmbiguityWarning,
    ConvergenceWarning,
    DataWarning,
    ExtrapolationWarning,
)

if TYPE_CHECKING:
    from bayesfda import datasets, simulate, sklearn, study
    from bayesfda.data.curves import Curves
    from bayesfda.fields.catalogue import register_kernel
    from bayesfda.files.reading import read
    from bayesfda.loading import load
    from bayesfda.model import Model
    from bayesfda.posterior.posterior import Posterior
    from bayesfda.toolbox.canonical import cca
    from bayesfda.toolbox.clustering import cluster
    from bayesfda.toolbox.dynamics import dynamics
    from bayesfda.toolbox.fpca import fpca
    from bayesfda.toolbox.registration import register
    from bayesfda.toolbox.smoothing import smooth

__version__ = "0.2.0"
__all__ = [
    "AmbiguityWarning",
    "ConvergenceWarning",
    "Curves",
    "DataWarning",
    "ExtrapolationWarning",
    "Model",
    "Posterior",
    "cca",
    "cluster",
    "datasets",
    "dynamics",
    "fpca",
    "load",
    "read",
    "register",
    "register_kernel",
    "simulate",
    "sklearn",
    "smooth",
    "study",
]

_HOMES = {
    "Curves": "data.curves",
    "Model": "model",
    "Posterior": "posterior.posterior",
    "cca": "toolbox.canonical",
    "cluster": "toolbox.clustering",
    "dynamics": "toolbox.dynamics",
    "fpca": "toolbox.fpca",
    "load": "loading",
    "read": "files.reading",
    "register": "toolbox.registration",
    "register_kernel": "fields.catalogue",
    "smooth": "toolbox.smoothing",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"bayesfda.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"bayesfda.{name}")
    raise AttributeError(f"module 'bayesfda' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
