"""A whole fit. A term's panels follow from the shape of its effect, whatever its class."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesfda.arrays import Array
from bayesfda.plots.fields import band_of, centred, examples, map_panels
from bayesfda.plots.intervals import interval_panels
from bayesfda.plots.lines import line_panels
from bayesfda.plots.residuals import residual_panels
from bayesfda.plots.style import COLOURS, INK, Panel, evenly, label, legend
from bayesfda.plots.surfaces import surface_panels
from bayesfda.plots.view import View, is_numeric, typical
from bayesfda.terms.varying import Varying

if TYPE_CHECKING:
    from bayesfda.data.frame import Frame
    from bayesfda.posterior.posterior import Posterior
    from bayesfda.terms.base import Term

PANEL_INCHES = (3.9, 3.0)
MOST_PANELS = 12  # for one term
MOST_LEVELS = 12  # that each have a function of their own
CURVES_READ = 2000
SURFACE_POINTS = 41
SLICED_MAP_POINTS = 25  # fewer, because every point of a process is kriged


def plot_posterior(
    post: "Posterior",
    terms: Sequence["Term"],
    prob: float,
    simultaneous: bool,
    residuals: bool,
    more: Sequence[Panel] = (),
    apart: str | None = None,
) -> Figure:
    """The terms, and then the residuals if they are asked for and the fit has any.

    The levels of the axis `apart` never share a panel.
    """
    groups, notes, has_bands = [], [], False
    for term in terms:
        panels, remarks = _term_panels(post, term, prob, simultaneous, apart)
        groups.append(panels[:MOST_PANELS])
        notes += remarks
        has_bands |= len(term.field_axes) < 2
    if has_bands:
        kind = "simultaneous" if simultaneous else "pointwise"
        source = " prior" if post.method == "prior" else ""
        notes.insert(0, f"Means and {100 * prob:g}% {kind}{source} bands")
    if not terms:
        groups.append([partial(_draw_intercept, post=post)])
    if residuals and post.fit.has_likelihood and post.method != "prior":
        found = post.residuals()
        groups.append(residual_panels(found["fitted"].values, found["deviance"].values))
    return _arrange([*groups, list(more)] if more else groups, notes)


def _term_panels(
    post: "Posterior", term: "Term", prob: float, simultaneous: bool, apart: str | None
) -> tuple[list[Panel], list[str]]:
    """The panels, and what the caption must say about them."""
    observed = term.observed(term.read(_some_rows(post.frame, term)))
    axes = term.effect({}, {}).axes  # the grid alone: no draws are touched
    numeric = [axis for axis, values in axes.items() if is_numeric(values)]
    plain = term.inner if isinstance(term, Varying) and apart else term
    drawn = numeric[: 1 if plain.is_linear else 2]
    at = {
        axis: axes[axis][typical(axes[axis], observed.get(axis))] for axis in numeric[len(drawn) :]
    }
    own = term.field_axes
    for axis in own[2:]:  # the third input is sliced, and any more are held at their medians
        shares = [0.15, 0.5, 0.85] if axis == own[2] else [0.5]
        at[axis] = np.unique(np.quantile(observed[axis], shares, method="nearest"))
    if at:  # what is saved on those axes pays for a finer grid on the others
        count = SLICED_MAP_POINTS if own else SURFACE_POINTS
        at |= {axis: np.linspace(axes[axis][0], axes[axis][-1], count) for axis in drawn}
    crowded = [a for a in axes if drawn and a not in numeric and axes[a].size > MOST_LEVELS]
    at |= {axis: axes[axis][:MOST_LEVELS] for axis in crowded}
    if term.is_linear and len(axes) == len(drawn) == 1 and _is_far_from_zero(axes[drawn[0]]):
        own = tuple(drawn)  # centred as a field is, or the line's level would hide its slope
    band = post.effect(term.label, at, prob=prob, simultaneous=simultaneous, draws=bool(own))
    view = View.of(band, term.label, _quantity(plain, drawn, observed), observed)
    names = dict(zip(axes, view.axes, strict=False))
    plane, notes = [names[axis] for axis in drawn], []
    if own:
        draws = band["draws"].values.reshape(-1, *view.values.shape[1:])
        view = replace(view, quantity="effect", values=draws)
        has_by = hasattr(term, "inner")
        if not has_by or term.adds_to_main_effect:  # a multiplier's level is part of its effect
            view = centred(view, [names[axis] for axis in own])
            where = "near the data" if len(own) > 1 else "as shown"
            each = ", level by level" if has_by else ""
            notes.append(f"Each draw of {term.label} is centred on its mean {where}{each}.")
    if len(own) == 1:
        single = examples(view.values)
        view = replace(view, values=band_of(view.values, prob, simultaneous))
        if drawn and post.method == "prior" and not term.is_linear:
            view = replace(view, values=np.concatenate([view.values, single]))
            notes.append(f"The thin lines of {term.label} are single draws, of above median size.")
    panels: list[Panel] = []
    for part in view.split([apart] if apart and len(axes) > 1 else []):
        if not drawn:
            panels += interval_panels(part, ranked=not plain.is_linear)
        elif len(drawn) == 1:
            panels += line_panels(part, plane[0])
        else:
            panels += map_panels(part, plane) if own else surface_panels(part, plane)
    if crowded or len(panels) > MOST_PANELS:
        notes.append(f"Only the first levels of {term.label} are shown.")
    return panels, notes


def _is_far_from_zero(values: Array) -> bool:
    return bool(np.abs(values).min() > np.ptp(values))


def _some_rows(frame: "Frame", term: "Term") -> "Frame":
    """All rows if the term reads only scalars. Curves are thinned, but no level is lost."""
    if len(frame) <= CURVES_READ or not any(map(frame.is_curves, term.variables)):
        return frame
    rows = evenly(len(frame), CURVES_READ)
    for variable in filter(frame.is_factor, term.variables):
        codes = frame.factor(variable).codes
        for code in np.unique(codes):
            own = np.flatnonzero(codes == code)
            rows = np.union1d(rows, own[evenly(own.size, CURVES_READ // 20)])
    return frame.take(rows)


def _quantity(term: "Term", drawn: list[str], observed: dict[str, Array]) -> str:
    if term.is_linear or term.is_additive or term.adds_to_main_effect or not drawn:
        return "effect"
    if isinstance(term, Varying) and (term.inner.is_additive or "x" in drawn):
        return "effect"
    symbol = "F" if any(values.ndim == 2 for values in observed.values()) else "β"
    return f"{symbol}({', '.join(drawn)})"


def _draw_intercept(ax: Axes, post: "Posterior") -> None:
    handles = []
    for index, draws in enumerate(post.fit.intercept):
        density, edges = np.histogram(draws, 30, density=True)
        colour = COLOURS[index % len(COLOURS)]
        handles.append(ax.stairs(density, edges, fill=True, color=colour, alpha=0.5))
    ax.locator_params(axis="x", nbins=6)
    label(ax, "Intercept", "predictor", "density")
    if post.family.classes:
        legend(ax, handles, post.family.classes[1:], "class")


def _arrange(groups: list[list[Panel]], notes: list[str]) -> Figure:
    """Rows of three. Groups that fill whole rows come first, so a surface keeps its slices."""
    panels = [panel for group in sorted(groups, key=lambda g: len(g) % 3 > 0) for panel in group]
    is_square = len(panels) == 4 and all(len(group) != 3 for group in groups)
    is_paired = all(len(group) in (2, 4) for group in groups)
    columns = 2 if is_square or is_paired else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    scale = 1.3 if len(panels) == 1 else 1
    size = scale * PANEL_INCHES[0] * columns, scale * PANEL_INCHES[1] * rows + 0.2 * len(notes)
    figure = plt.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, columns, hspace=0.06, wspace=0.04)
    for index, panel in enumerate(panels):
        panel(figure.add_subplot(grid[index]))
    if notes:
        figure.supxlabel("\n".join(notes), fontsize=8, color=INK, parse_math=False)
    return figure
