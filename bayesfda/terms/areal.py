"""Areal and network effects: car."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayesfda.arrays import Array
from bayesfda.blocks import Block
from bayesfda.data.frame import Frame, Variable
from bayesfda.data.graph import Graph
from bayesfda.fields.block import FieldBlock
from bayesfda.fields.parameters import TAU, Parameter
from bayesfda.fields.priors import GraphPrior
from bayesfda.messages import listed
from bayesfda.terms.base import Inputs
from bayesfda.terms.levels import LevelTerm

RHO = Parameter("rho", "", 0.8, 2.0, upper=1.0)


@dataclass(frozen=True, eq=False)
class ConditionalAutoregression(LevelTerm):
    """One effect for each region of a graph, drawn towards those of its neighbours.

    The prior is proper, so islands and unconnected parts need no constraints. Regions without data
    are predicted from their neighbours.
    """

    prior: GraphPrior

    @classmethod
    def learn(
        cls,
        label: str,
        frame: Frame,
        region: Variable,
        graph: Variable,
        *,
        tau: float | None = None,
        rho: float | None = None,
    ) -> "ConditionalAutoregression":
        network = frame.graphs[graph.column]
        regions = _regions(network, frame.factor(region).levels, str(region))
        parameters = (TAU.fixed_at(tau), RHO.fixed_at(rho))
        return cls(
            label,
            region,
            regions,
            GraphPrior(len(regions), network.edges, network.weights, parameters),
        )

    @property
    def field_axes(self) -> tuple[str, ...]:
        return self.axes

    def read(self, frame: Frame) -> Inputs:
        return (frame.codes(self.group, self.levels),)

    def block(self, codes: Array) -> Block:
        return FieldBlock.at(self.label, self.prior, codes)

    def blocks(self, inputs: Inputs) -> list[Block]:
        return [self.block(inputs[0])]

    def notes(self) -> list[str]:
        parts, part_of = connected_components(self.prior.adjacency)
        islands = np.array(self.levels)[np.bincount(part_of)[part_of] == 1]
        note = f"{self.label}: {len(self.levels)} regions in {parts} connected part(s)"
        return [f"{note}; no neighbours for {listed(islands)}." if islands.size else f"{note}."]


def _regions(graph: Graph, levels: tuple[str, ...], name: str) -> tuple[str, ...]:
    """The graph's nodes by the data's names, followed by any islands that a list of edges omits."""
    way_out = "Give it as a dict of each region's neighbours, or as a labelled DataFrame."
    if graph.naming == "position":
        size = len(graph.nodes)
        counted = [tuple(map(str, range(first, first + size))) for first in (0, 1)]
        if len(possible := [nodes for nodes in counted if set(levels) <= set(nodes)]) != 1:
            raise ValueError(
                f"The graph has no labels, so {name} must count its rows, clearly from 0 or 1, "
                f"but it holds {listed(levels)}. {way_out}"
            )
        return possible[0]
    known = set(graph.nodes)
    unknown = tuple(level for level in levels if level not in known)
    # One side counting from 0 and the other from 1 would pass for an island.
    is_shifted = ("0" in known) != ("0" in levels)
    if not unknown or (
        graph.naming == "edges" and len(unknown) < len(levels) / 2 and not is_shifted
    ):
        return graph.nodes + unknown
    raise ValueError(
        f"The graph does not name the regions {listed(unknown)} of {name}. Its nodes are "
        f"{listed(graph.nodes)}. {way_out}"
    )
