"""Does the corpus callosum's fractional anisotropy predict a cognitive score, and is it linear?

The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute.
"""

from argparse import Namespace

import arviz as az
import common

import bayesfda as bf

FORMULAS = {
    "af": "pasat ~ af(cca) + sex",
    "quantile af": "pasat ~ af(cca, transform='quantile') + sex",
    "lf": "pasat ~ lf(cca) + sex",
    "intercept": "pasat ~ 1",
}


def main(args: Namespace) -> None:
    # One scan a patient keeps the rows independent. Controls did not take the test.
    patients = bf.datasets.dti().query("case == 1 and visit == 1")
    fits = {
        name: bf.Model(formula, patients).fit(**args.sampling) for name, formula in FORMULAS.items()
    }
    print(FORMULAS["af"])
    print(fits["af"].summary().to_string(float_format="%.2f"), end="\n\n")

    print("Leave-one-out comparison")
    comparison = az.compare({name: post.loo() for name, post in fits.items()}, round_to=2)
    print(comparison.to_string(), end="\n\n")

    print(f"lf           {fits['lf'].test('lf(cca)')}")
    for name in ("af", "quantile af"):
        for null in ("zero", "linear"):
            print(f"{name:<12} {fits[name].test('af(cca)', null)}")

    common.save(fits["af"].plot(), args.out / "dti.png", common.DTI_ACKNOWLEDGMENT)


if __name__ == "__main__":
    common.run(main, __doc__)
