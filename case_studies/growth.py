"""When do children have their growth spurt, and how well does growth tell boys from girls?"""

from argparse import Namespace

import common
import numpy as np

import bayesfda as bf

AGES = np.linspace(3, 18, 61)  # past the steep fall of infancy
# The sexes are almost separable, and a penalised lf term then has a posterior that is hard to
# sample. Three scores are enough.
CLASSIFIERS = {
    "height at 18": "boy ~ final",
    "height curve": "boy ~ fpc(height, n_components=3)",
    "velocity curve": "boy ~ fpc(velocity, n_components=3)",
}


def misclassified(formula: str, data: dict, folds: int, **fit: object) -> int:
    """Each child is classified by a fit to the other folds, the principal components included."""
    fold, wrong = np.arange(len(data["boy"])) % folds, 0
    for held in range(folds):
        old, new = common.split(data, fold == held)
        post = bf.Model(formula, old, "bernoulli").fit(**fit)
        wrong += ((post.predict(new)["mean"].values > 0.5) != new["boy"]).sum()
    return wrong


def main(args: Namespace) -> None:
    children = bf.datasets.growth()
    is_boy, height = (children["sex"] == "male").to_numpy(), bf.Curves.from_wide(children, "height")
    smoothed = bf.smooth(height, **args.sampling)
    velocity = bf.Curves(smoothed.curves(AGES, deriv=1)["mean"].values, AGES)
    registered = bf.register(velocity, method="map" if args.quick else "nuts", seed=1)
    print(smoothed, registered, sep="\n\n", end="\n\n")

    template = registered.template(AGES)
    spurt = template["mean"].sel(t=slice(9, 16)).idxmax().item()
    timing = registered.warps(at=[spurt])["mean"].values.ravel()
    figure, (before, after, ages) = common.panels(1, 3)
    for name, own, colour in (("girls", ~is_boy, common.ORANGE), ("boys", is_boy, common.BLUE)):
        print(f"The spurt of {name} peaks at {timing[own].mean():.1f} years", end=" ")
        print(f"(sd {timing[own].std(ddof=1):.1f}).")
        for ax, curves in ((before, velocity), (after, registered.aligned)):
            ax.plot(curves.grid, curves.values[own].T, color=colour, lw=0.5, alpha=0.5)
        ages.hist(timing[own], np.arange(8, 17, 0.5), color=colour, alpha=0.6, label=name)

    data = {"boy": is_boy, "height": height, "final": height.values[:, -1], "velocity": velocity}
    folds = 3 if args.quick else 10
    print(f"\nMisclassified among {len(children)} children, by {folds}-fold cross-validation")
    for name, formula in CLASSIFIERS.items():
        print(f"{name:<16}{misclassified(formula, data, folds, **args.sampling)}")

    before.set(title="Growth velocity", xlabel="age", ylabel="cm a year")
    after.set(title="Registered", xlabel="age on the template's clock", ylim=before.get_ylim())
    ages.set(title="The peak of the spurt", xlabel="age", ylabel="children")
    ages.yaxis.get_major_locator().set_params(integer=True)
    ages.legend()
    common.save(figure, args.out / "growth.png")


if __name__ == "__main__":
    common.run(main, __doc__)
