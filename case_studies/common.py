"""What the case studies share: their arguments, their figures' look, and the path to models/."""

import io
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))  # for `from models import ...`

COLOURS = BLUE, ORANGE, GREEN, PINK, *_ = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
DTI_ACKNOWLEDGMENT = (
    "The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute."
)
STYLE = {
    "axes.prop_cycle": plt.cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
}


def run(main: Callable[[Namespace], None], description: str | None, **more: Any) -> None:
    """Call `main` with the command's arguments, and with `sampling`, the options of every fit.

    Each of `more` is a further option, with its settings for ``add_argument``.
    """
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="the figure's folder (default: figures/)")
    parser.add_argument("--quick", action="store_true", help="a rough run, into figures/quick/")
    for name, settings in more.items():
        parser.add_argument(f"--{name}", **settings)
    args = parser.parse_args()
    args.out = args.out or HERE / ("figures/quick" if args.quick else "figures")
    args.sampling = {"seed": 1, **({"chains": 2, "draws": 500} if args.quick else {})}
    try:
        args.out.mkdir(parents=True, exist_ok=True)
        with plt.rc_context(STYLE):
            main(args)
    except OSError as error:
        raise SystemExit(str(error)) from None


def panels(rows: int, columns: int, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure, and its axes in reading order."""
    size = 3.7 * columns, 0.3 + 2.9 * rows
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained", **options)
    return figure, np.ravel(axes)


def draw_band(ax: Axes, band: xr.Dataset, colour: str | None = None, label: Any = None) -> None:
    """A Band over t."""
    (line,) = ax.plot(band["t"], band["mean"], color=colour, lw=1.4, label=label)
    ax.fill_between(band["t"], band["lower"], band["upper"], fc=line.get_color(), alpha=0.2)


def draw_components(ax: Axes, components: Any, at: Any, most: int = 3) -> None:
    """Draw the eigenfunctions of an FPCA, and print their shares of the variance."""
    functions, shares = components.eigenfunctions(at), components.explained()
    ax.axhline(0, color="0.6", lw=0.7)
    for j in functions["component"].values[:most]:
        share = shares.sel(component=j)
        draw_band(ax, functions.sel(component=j), label=f"{j}: {share['mean']:.0%}")
        print(f"Component {j} explains {interval(share, '.1%')}.")
    ax.set_title("Principal components")
    ax.margins(y=0.15)
    ax.legend(ncols=most, loc="upper center", columnspacing=1, handlelength=1.2)


def interval(band: Any, style: str = ".2f") -> str:
    mean, lower, upper = (format(float(band[name]), style) for name in ("mean", "lower", "upper"))
    return f"{mean} ({lower} to {upper})"


def split(data: dict[str, Any], held: np.ndarray) -> tuple[dict[str, Any], dict[str, Any]]:
    """The other rows, and those that are `held` out."""
    return {k: v[~held] for k, v in data.items()}, {k: v[held] for k, v in data.items()}


def rmse(errors: Any) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def save(figure: Figure, path: Path, credit: str = "") -> None:
    """As a PNG of 256 colours, which is about a third of the size."""
    if credit:
        figure.supxlabel(". ".join(filter(None, [figure.get_supxlabel(), credit])), fontsize=8)
        print(f"\n{credit}")
    figure.savefig(buffer := io.BytesIO(), dpi=100)
    plt.close(figure)
    image = Image.open(buffer).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"Wrote {path}")
