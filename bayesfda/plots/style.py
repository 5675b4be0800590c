"""The look that the figures share. It is set on each Axes, and never in Matplotlib's rcParams."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from bayesfda.arrays import Array

type Panel = Callable[[Axes], object]

# Okabe and Ito's colours, which stay distinct under colour blindness, with grey for their yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#999999")
ORDERED_COLOURS = ("#54278F", "#1B9E8A", "#E08A00")
INK = "#333333"


def plain(text: object, most: int = 48) -> str:
    """Text that Matplotlib will not take for mathematics, with the middle cut out if it is long."""
    text = str(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def signed(number: str) -> str:
    """A number with the minus sign that the axes use."""
    return number.replace("-", "\N{MINUS SIGN}")


def label(ax: Axes, title: str, x: str, y: str) -> None:
    """Name a panel and its axes."""
    ax.set_title("\n".join(map(plain, title.split("\n"))), fontsize=10, loc="left")
    ax.set_xlabel(plain(x), fontsize=9)
    ax.set_ylabel(plain(y, 36), fontsize=9)
    ax.tick_params(labelsize=8, length=3, color=INK)
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    # Naming the entries afterwards keeps a name that starts with "_", which Matplotlib would hide.
    box = ax.legend(
        handles, ["?"] * len(handles), title=plain(title, 24), fontsize=8, title_fontsize=8,
        ncols=1 + len(handles) // 5, edgecolor="none", framealpha=0.7, handlelength=1.4,
        labelspacing=0.25, columnspacing=1,
    )  # fmt: skip
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(plain(name, 24))


def evenly(count: int, most: int) -> Array:
    """At most `most` of `count` positions, evenly spread, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
