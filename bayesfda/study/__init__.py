"""Simulation studies: scenarios times methods times replicates. The names load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesfda.study.plan import grid
    from bayesfda.study.plots import plot, plot_pointwise, plot_ranks
    from bayesfda.study.running import calibrate, run
    from bayesfda.study.tables import pointwise, problems, rejections, table

__all__ = [
    "calibrate",
    "grid",
    "plot",
    "plot_pointwise",
    "plot_ranks",
    "pointwise",
    "problems",
    "rejections",
    "run",
    "table",
]

_HOMES = {
    "grid": "study.plan",
    **dict.fromkeys(("calibrate", "run"), "study.running"),
    **dict.fromkeys(("pointwise", "problems", "rejections", "table"), "study.tables"),
    **dict.fromkeys(("plot", "plot_pointwise", "plot_ranks"), "study.plots"),
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"bayesfda.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'bayesfda.study' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
