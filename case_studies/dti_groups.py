"""Where along the corpus callosum do people with multiple sclerosis differ from controls?

The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute.
"""

from argparse import Namespace

import common

import bayesfda as bf


def main(args: Namespace) -> None:
    scans = bf.datasets.dti()
    scans = scans.assign(group=scans["case"].map({0: "control", 1: "patient"}))
    if args.quick:
        scans = scans.query("visit <= 2").drop(columns=[f"cca_{t}" for t in range(1, 94) if t % 3])
    formulas = {
        "a curve for each person": "cca ~ group + sex + re(id)",
        "scans taken as independent": "cca ~ group + sex",
    }
    fits = {name: bf.Model(text, scans).fit(**args.sampling) for name, text in formulas.items()}
    post = fits["a curve for each person"]
    print(post, end="\n\n")
    for factor in ("group", "sex"):
        stretches = post.differences(factor)
        for first, second, start, end in stretches.itertuples(index=False):
            print(f"{first} is above {second} from {start:g} to {end:g}.")
        if stretches.empty:
            print(f"No difference by {factor} is detected.")

    figure, (groups, gaps, spread) = common.panels(1, 3)
    means = post.means("group")
    for group in means["group"].values:
        common.draw_band(groups, means.sel(group=group), label=group)
    groups.set(title="Mean curves", ylabel="fractional anisotropy")
    gaps.axhline(0, color="0.6", lw=0.7)
    for (name, fit), colour in zip(fits.items(), (common.GREEN, "0.4"), strict=True):
        gap = fit.contrast("group", "patient", "control", simultaneous=True)
        common.draw_band(gaps, gap, colour, name)
        widest = gap.sel(t=gap["mean"].idxmin())
        print(f"With {name}, the gap is largest at {widest['t']:g}:", end=" ")
        print(f"{common.interval(widest, '.3f')}. Its mean sd is {gap['sd'].mean():.4f}.")
    gaps.set(title="Patients less controls, simultaneous bands", ylim=(None, 0.05))
    for label, name in (("re(id)", "between people"), (None, "between a person's scans")):
        covariance = post.covariance(label)["mean"]
        variance = covariance.values.diagonal()
        spread.plot(covariance["t"], variance**0.5, label=name)
        print(f"The sd {name} is {variance.mean() ** 0.5:.3f}.")
    spread.set(title="Standard deviations", ylim=(0, None))
    for ax in figure.axes:
        ax.set_xlabel("place on the tract")
        ax.legend()
    common.save(figure, args.out / "dti_groups.png", common.DTI_ACKNOWLEDGMENT)


if __name__ == "__main__":
    common.run(main, __doc__)
