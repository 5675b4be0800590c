"""The priors of fields: what an engine may ask of one, for a covariance and for a graph."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian, reverse_cuthill_mckee

from bayesfda.arrays import Array
from bayesfda.fields import routes
from bayesfda.fields.algebra import Banded, Dense, Form, Projected
from bayesfda.fields.covariance import NUGGET, Covariance
from bayesfda.fields.parameters import Parameter
from bayesfda.fields.routes import Route
from bayesfda.stored import Stored


class FieldPrior(ABC):
    """A zero-mean Gaussian prior on values at sites. `values` go with `parameters`."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of sites."""

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def route(self, values: Array, information: Array, is_even: bool, level: int) -> Route:
        """A route for values like these. `is_even`: all sites always have equal information."""

    @abstractmethod
    def root(self, values: Array) -> Array:
        """A dense R with R R' = K."""

    @abstractmethod
    def pymc_root(self, values: list[Any], pt: Any) -> Any:
        """`root`, as a PyTensor graph."""


@dataclass(frozen=True, eq=False)
class ProcessPrior(FieldPrior, Stored):
    covariance: Covariance
    sites: Array
    wanted_route: str | None = None

    @property
    def size(self) -> int:
        return len(self.sites)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.covariance.parameters

    def route(self, values: Array, information: Array, is_even: bool, level: int) -> Route:
        covariance, sites, wanted = self.covariance, self.sites, self.wanted_route
        if (
            wanted in (None, "kronecker")
            and is_even
            and (route := routes.kronecker_route(covariance, sites))
        ):
            return route
        if wanted == "kronecker":
            raise ValueError(
                "The Kronecker route needs a separable kernel, inputs that nearly fill a grid, and "
                "a Gaussian response with equal weight in every cell. Leave route= out."
            )
        if wanted == "exact" or (
            wanted is None and self.size <= routes.EXACT_SITES * max(level, 1)
        ):
            return routes.exact_route(covariance, sites)
        return routes.scalable_route(covariance, sites, values, information, level)

    def root(self, values: Array) -> Array:
        routes.check_exact_size(self.sites)
        return self.covariance.root(self.sites, values)

    def pymc_root(self, values: list[Any], pt: Any) -> Any:
        routes.check_exact_size(self.sites)
        matrix = self.covariance(self.sites, self.sites, values, pt)
        # A larger nugget than the fast engine's: the gradient of a Cholesky factor needs it.
        return pt.linalg.cholesky(
            matrix + 100 * NUGGET * pt.diag(matrix).mean() * np.eye(self.size)
        )


@dataclass(frozen=True, eq=False)
class GraphPrior(FieldPrior, Stored):
    """The precision is (rho L + (1 - rho) I) / tau**2, where L is the graph's Laplacian."""

    nodes: int
    edges: Array  # (edges, 2)
    weights: Array
    tau_and_rho: tuple[Parameter, ...]

    @property
    def size(self) -> int:
        return self.nodes

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.tau_and_rho

    @property
    def adjacency(self) -> Any:
        upper = sparse.csr_array((self.weights, tuple(self.edges.T)), (self.nodes, self.nodes))
        return upper + upper.T

    def _precision(self, values: Any, graph: Any, unit: Any) -> Any:
        return (values[1] * graph + (1 + NUGGET - values[1]) * unit) / values[0] ** 2

    def route(self, values: Array, information: Array, is_even: bool, level: int) -> Route:
        order = reverse_cuthill_mckee(self.adjacency, symmetric_mode=True)
        graph, unit = (
            laplacian(self.adjacency[order][:, order]),
            sparse.eye_array(self.nodes).tocsr(),
        )
        loadings = unit[:, order]

        def form(values: Array) -> Form:
            precision = self._precision(values, graph, unit)
            return Projected(loadings, np.zeros(self.nodes), precision, Banded(precision).log_det)

        return Route("exact, with a sparse precision", form)

    def _dense_precision(self, values: Any) -> Any:
        if self.nodes > routes.MAX_EXACT_SITES:
            raise ValueError(
                f"Here car needs a dense matrix, and so at most {routes.MAX_EXACT_SITES} regions."
            )
        return self._precision(values, laplacian(self.adjacency).toarray(), np.eye(self.nodes))

    def root(self, values: Array) -> Array:
        return Dense(self._dense_precision(values)).unwhiten(np.eye(self.nodes))

    def pymc_root(self, values: list[Any], pt: Any) -> Any:
        upper = pt.linalg.cholesky(self._dense_precision(values)).T
        return pt.linalg.solve_triangular(upper, np.eye(self.nodes), lower=False)
