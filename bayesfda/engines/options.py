"""The options of a fit, checked once."""

from dataclasses import dataclass

from bayesfda.messages import check_between, check_choice, check_whole

MAX_STORED = 500_000_000  # coefficients times draws
_APPLIES_TO = {
    "tune": ("nuts",),
    "target_accept": ("nuts",),
    "approximation": ("advi",),
    "max_steps": ("advi",),
    "gamma": ("gcv",),
}
_BANDS = {
    "nuts": ("bayesian",),
    "advi": ("bayesian", "bootstrap"),
    "reml": ("bayesian", "sandwich", "bootstrap"),
    "gcv": ("bayesian", "sandwich", "bootstrap"),
}


@dataclass(frozen=True)
class Options:
    """See `Model.fit`. None stands for the method's own default."""

    method: str = "nuts"
    draws: int = 1000
    chains: int = 4
    tune: int | None = None
    target_accept: float | None = None
    approximation: str | None = None
    max_steps: int | None = None
    gamma: float | None = None
    bands: str = "bayesian"
    replicates: int = 400

    def __post_init__(self) -> None:
        check_choice("method", self.method, _BANDS)
        check_choice(f"With method={self.method!r}, bands", self.bands, _BANDS[self.method])
        check_whole("draws", self.draws, 4)
        check_whole("chains", self.chains, 1, 1000)
        check_whole("replicates", self.replicates, 20)
        for name, methods in _APPLIES_TO.items():
            if getattr(self, name) is not None and self.method not in methods:
                raise ValueError(f"{name}= belongs to method={methods[0]!r}, not {self.method!r}.")
        check_choice("approximation", self.approximation, (None, "fullrank", "meanfield"))
        if self.tune is not None:
            check_whole("tune", self.tune, 10, 1_000_000)
        if self.max_steps is not None:
            check_whole("max_steps", self.max_steps, 1)
        if self.target_accept is not None:
            check_between("target_accept", self.target_accept, 0, 1)
        if self.gamma is not None:
            check_between("gamma", self.gamma, 0)
        self.check_storage(1)

    @property
    def count(self) -> int:
        return self.replicates if self.bands == "bootstrap" else self.chains * self.draws

    @property
    def is_empirical(self) -> bool:
        return self.method in ("reml", "gcv")

    def check_storage(self, coefficients: int) -> None:
        if max(coefficients, 50) * self.count > MAX_STORED:
            raise ValueError(
                f"{self.count:,} draws of {coefficients:,} coefficients are more than the limit of "
                f"{MAX_STORED:,} numbers. Ask for fewer draws."
            )
