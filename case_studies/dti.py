"""Does the corpus callosum's fractional anisotropy predict a cognitive score, and is it linear?

The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute.
"""

import argparse
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt

import bayesfda as bf

ACKNOWLEDGMENT = (
    "The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute."
)
FORMULAS = {
    "af": "pasat ~ af(cca) + sex",
    "quantile af": "pasat ~ af(cca, transform='quantile') + sex",
    "lf": "pasat ~ lf(cca) + sex",
    "intercept": "pasat ~ 1",
}


def main(out: Path) -> None:
    # One scan a patient keeps the rows independent. Controls did not take the test.
    patients = bf.datasets.dti().query("case == 1 and visit == 1")
    fits = {name: bf.Model(formula, patients).fit(seed=1) for name, formula in FORMULAS.items()}
    print(FORMULAS["af"])
    print(fits["af"].summary().to_string(float_format="%.2f"), end="\n\n")

    print("Leave-one-out comparison")
    comparison = az.compare({name: post.loo() for name, post in fits.items()}, round_to=2)
    print(comparison.to_string(), end="\n\n")

    print(f"lf           {fits['lf'].test('lf(cca)')}")
    for name in ("af", "quantile af"):
        for null in ("zero", "linear"):
            print(f"{name:<12} {fits[name].test('af(cca)', null)}")

    out.mkdir(parents=True, exist_ok=True)
    figure = fits["af"].plot()
    figure.supxlabel(f"{figure.get_supxlabel()}. {ACKNOWLEDGMENT}", fontsize=8)
    figure.savefig(out / "dti.png", dpi=100)
    plt.close(figure)
    print(f"\n{ACKNOWLEDGMENT}\nWrote {out / 'dti.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures")
    try:
        main(parser.parse_args().out)
    except OSError as error:
        raise SystemExit(str(error)) from None
