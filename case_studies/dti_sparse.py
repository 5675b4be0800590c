"""How much is lost if each brain tract is seen at only 10 of its 93 points?

The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute.
"""

from argparse import Namespace

import common
import numpy as np

import bayesfda as bf

SEEN = 10


def main(args: Namespace) -> None:
    patients = bf.datasets.dti().query("case == 1 and visit == 1").reset_index(drop=True)
    patients = patients[:40] if args.quick else patients
    whole, pasat = bf.Curves.from_wide(patients, "cca"), patients["pasat"].to_numpy()
    lots = np.random.default_rng(1).random(whole.values.shape) + np.isnan(whole.values)
    kept = lots.argsort().argsort() < SEEN
    thin = bf.Curves(np.where(kept, whole.values, np.nan), whole.grid)

    figure, (example, slopes, agreement) = common.panels(1, 3)
    slopes.axhline(0, color="0.6", lw=0.7)
    slope, fitted = {"at": {"x": [0.5]}, "deriv": {"x": 1}}, []
    for name, X, term in (("93", whole, "af(cca)"), (SEEN, thin, "af(cca, latent=True)")):
        post = bf.Model(f"pasat ~ {term}", {"pasat": pasat, "cca": X}).fit(**args.sampling)
        print(f"{name} points a curve", post, post.test("af(cca)"), sep="\n", end="\n\n")
        common.draw_band(slopes, post.effect("af(cca)", **slope).squeeze("x"), label=name)
        fitted.append(post.predict({"cca": X})["mean"].values)
    print(f"The two fits' predictions have a correlation of {np.corrcoef(fitted)[0, 1]:.2f}.")

    curves, hidden = post.reconstruct(at=whole.grid), ~kept & ~np.isnan(whole.values)
    error = common.rmse((curves["mean"].values - whole.values)[hidden])
    baseline = common.rmse((np.nanmean(whole.values, axis=0) - whole.values)[hidden])
    print(f"The hidden readings are recovered with RMSE {error:.3f}.", end=" ")
    print(f"The mean curve gives {baseline:.3f}.")
    inside = (curves["lower"].values <= whole.values) & (whole.values <= curves["upper"].values)
    print(f"The 95% bands of the curves without noise hold {inside[hidden].mean():.0%} of them.")

    common.draw_band(example, curves.isel(obs=0), common.ORANGE, "recovered")
    example.plot(whole.grid, whole.values[0], color="0.3", lw=0.8, label="all readings")
    example.scatter(whole.grid, thin.values[0], s=14, color="0.1", label="kept", zorder=3)
    example.set(title="The first patient", xlabel="place on the tract", ylabel="anisotropy")
    example.legend()
    slopes.set(title="Slope of F in x, at an anisotropy of 0.5", xlabel="place on the tract")
    slopes.legend(title="points a curve")
    agreement.axline((45, 45), slope=1, color="0.6", lw=0.7)
    agreement.scatter(*fitted, s=10)
    agreement.set(title="Predicted PASAT", xlabel="from 93 points", ylabel=f"from {SEEN} points")
    common.save(figure, args.out / "dti_sparse.png", common.DTI_ACKNOWLEDGMENT)


if __name__ == "__main__":
    common.run(main, __doc__)
