"""Gaussian processes: gp."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayesfda.arrays import Array, mesh
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame, Variable
from bayesfda.data.reader import CurveReader
from bayesfda.fields.block import FieldBlock
from bayesfda.fields.catalogue import build_covariance
from bayesfda.fields.kriging import Kriging
from bayesfda.fields.priors import ProcessPrior
from bayesfda.fields.routes import check_exact_size
from bayesfda.messages import check_choice
from bayesfda.terms.base import (
    Effect,
    Inputs,
    Term,
    chosen_levels,
    chosen_points,
    refuse_derivative,
)
from bayesfda.terms.functional import read_training_curves

_UNSET: Any = object()


@dataclass(frozen=True, eq=False)
class GaussianProcess(Term):
    """f(u, v, ...) with a zero-mean Gaussian process prior. docs/processes.md has the kernels.

    A curve counts as one input, with the L2 distance: its `reader` puts it on a grid. The prior's
    sites are the distinct training inputs, less their `centre`.
    """

    arguments: tuple[Variable, ...]
    readers: tuple[CurveReader | None, ...]
    centre: Array
    prior: ProcessPrior
    remarks: tuple[str, ...]

    is_additive = True

    @classmethod
    def learn(
        cls,
        label: str,
        frame: Frame,
        first: Variable,
        *others: Variable,
        kernel: str = "matern",
        nu: float | None = _UNSET,
        gamma: float | None = _UNSET,
        period: float = _UNSET,
        lengthscale: Any = _UNSET,
        tau: float = _UNSET,
        ard: bool = _UNSET,
        route: str | None = None,
        deriv: int = 0,
        latent: bool | None = None,
    ) -> "GaussianProcess":
        check_choice("route", route, (None, "exact", "kronecker", "scalable"))
        variables, readers, remarks = (first, *others), [], list[str]()
        for variable in variables:
            reader = None
            if frame.is_curves(variable):
                if latent or (latent is None and frame.curves(variable).is_sparse):
                    raise ValueError(
                        f"gp cannot infer {variable}, as sparse curves need. Use lf or af, or plug "
                        "the curves in with latent=False, whose bands are then too narrow."
                    )
                reader, _, said, _ = read_training_curves(frame, variable, deriv, latent)
                remarks += said
            readers.append(reader)
        if len(set(variables)) < len(variables) or (deriv and not any(readers)):
            raise ValueError("The variables must differ, and deriv= applies only to curves.")
        parts = _coordinates(frame, variables, tuple(readers))
        for variable, part in zip(variables, parts, strict=True):
            if not np.ptp(part, axis=0).any():
                raise ValueError(f"{variable} never changes, so there is no function of it to fit.")
        ends = np.cumsum([part.shape[1] for part in parts])
        columns = {
            str(v): list(range(end - p.shape[1], end))
            for v, p, end in zip(variables, parts, ends, strict=True)
        }
        centre = np.hstack(parts).mean(axis=0)
        sites = np.unique(np.hstack(parts) - centre, axis=0)
        options = {
            "nu": nu,
            "gamma": gamma,
            "period": period,
            "lengthscale": lengthscale,
            "tau": tau,
            "ard": ard,
        }
        shared = {name: value for name, value in options.items() if value is not _UNSET}
        prior = ProcessPrior(build_covariance(kernel, shared, columns, sites, centre), sites, route)
        if route == "exact":
            check_exact_size(sites)
        return cls(label, variables, tuple(readers), centre, prior, tuple(remarks))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.arguments

    @property
    def axes(self) -> tuple[str, ...]:
        return ("input",) if any(self.readers) else tuple(map(str, self.arguments))

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.prior.sites / self._extent)

    @cached_property
    def _extent(self) -> Array:
        extent = np.ptp(self.prior.sites, axis=0)
        return np.maximum(extent, extent.max() * (1e-3 if any(self.readers) else 0))

    @property
    def field_axes(self) -> tuple[str, ...]:
        return self.axes

    def read(self, frame: Frame) -> Inputs:
        return (np.hstack(_coordinates(frame, self.arguments, self.readers)) - self.centre,)

    def blocks(self, inputs: Inputs) -> list[Block]:
        (points,) = inputs
        sites = self._tree.query(points / self._extent, distance_upper_bound=1e-12)[1]
        new, kriging = sites == self.prior.size, None
        if new.any():
            distinct, position = np.unique(points[new], axis=0, return_inverse=True)
            sites[new] += position
            kriging = Kriging(self.prior, distinct, (0,) * points.shape[1])
        return [FieldBlock.at(self.label, self.prior, sites, kriging)]

    def effect(self, at: Mapping[str, Any], deriv: Mapping[str, int]) -> Effect:
        if any(self.readers):  # curves have no axis, so the effect is given at each distinct one
            refuse_derivative("input", deriv)
            names = tuple(map(str, range(self.prior.size)))
            sites = chosen_levels("input", names, at)
            return Effect(
                {"input": np.array(names)[sites]}, [FieldBlock.at(self.label, self.prior, sites)]
            )
        count = {1: 201, 2: 41, 3: 12}.get(len(self.axes), 4)
        spans = zip(self.axes, self.prior.sites.T + self.centre[:, None], strict=True)
        axes = {axis: chosen_points(axis, x.min(), x.max(), at, count) for axis, x in spans}
        points, orders = (
            mesh(list(axes.values())) - self.centre,
            tuple(deriv.get(axis, 0) for axis in axes),
        )
        if not any(orders):
            return Effect(axes, self.blocks((points,)))
        most = min(self.prior.covariance.derivatives(j) for j, order in enumerate(orders) if order)
        if sum(orders) > min(most, 2):
            raise ValueError(
                f"The kernel of {self.label} gives {min(most, 2)} derivative(s) there. For one, "
                'fix nu above 1; for two, fix it above 2, or use kernel="squared_exponential".'
            )
        sites = self.prior.size + np.arange(len(points))
        return Effect(
            axes,
            [FieldBlock.at(self.label, self.prior, sites, Kriging(self.prior, points, orders))],
        )

    def observed(self, inputs: Inputs) -> dict[str, Array]:
        return (
            {}
            if any(self.readers)
            else dict(zip(self.axes, (inputs[0] + self.centre).T, strict=True))
        )

    def notes(self) -> list[str]:
        return [f"{self.label}: {remark}" for remark in self.remarks]


def _coordinates(
    frame: Frame, variables: tuple[Variable, ...], readers: tuple[CurveReader | None, ...]
) -> list[Array]:
    """Columns for each variable. A curve's are weighted, so that their distance is the L2 one."""
    return [
        reader(frame.curves(v)) * np.sqrt(reader.weights) if reader else frame.numbers(v)[:, None]
        for v, reader in zip(variables, readers, strict=True)
    ]
