"""What a study is: its scenarios, methods and seeds, checked before any work is done."""

import hashlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter, signature
from typing import Any, NamedTuple

import numpy as np

from bayesfda import __version__
from bayesfda.messages import check_between, check_whole, listed, suggestion
from bayesfda.simulate import KINDS, Simulation
from bayesfda.study.identity import digest, digest_of_data

type Generator = Callable[..., Simulation]
type Method = Mapping[str, Any] | Callable[..., Any]

TRIAL_REPLICATES = 3  # an error in all of these lies in the study, and not in one data set
OTHER_SEEDS = 10  # that must all repeat a data set, to show that a scenario ignores its seed


class Task(NamedTuple):
    """One data set, which every method fits."""

    scenario: str
    replicate: int


@dataclass(frozen=True, eq=False)
class Plan:
    """With `ranks`, each truth is also ranked among that many draws."""

    scenarios: dict[str, Generator]
    methods: dict[str, Method]
    seed: int
    prob: float
    ranks: int = 0

    @classmethod
    def of(cls, scenarios: Any, methods: Any, seed: int, prob: float, ranks: int = 0) -> "Plan":
        seed, prob = check_whole("seed", seed, 0), check_between("prob", prob, 0, 1)
        return cls(_scenarios(scenarios), _methods(methods), seed, prob, ranks)

    def only(self, scenario: str) -> "Plan":
        """All that a worker needs for one scenario."""
        return replace(self, scenarios={scenario: self.scenarios[scenario]})

    def seeds(self, task: Task) -> tuple[int, int]:
        """For the data and for the fits. Other scenarios and methods do not change them."""
        name = int.from_bytes(hashlib.sha256(task.scenario.encode()).digest()[:8])
        starts = np.random.SeedSequence([self.seed, name]).generate_state(2).tolist()
        data, fit = ((start + task.replicate) % 2**32 for start in starts)
        return data, fit

    def generate(self, task: Task) -> Simulation:
        sim = self.scenarios[task.scenario](seed=self.seeds(task)[0])
        if not isinstance(sim, Simulation):
            raise TypeError(
                f"A scenario must return bf.simulate.Simulation(data, mean), but this one returns "
                f"a {type(sim).__name__}."
            )
        return sim

    def check(self) -> None:
        """Try each scenario, and each method's arguments on it."""
        for name in self.scenarios:
            self._try(name, f"The scenario {name!r}", self._check_seeding)
            for label, method in self.methods.items():
                if isinstance(method, Mapping):
                    what = f"In the scenario {name!r}, the method {label!r}"
                    self._try(name, what, partial(self._check, method))

    def identity(self) -> dict[str, Any]:
        """What tells this study from any other."""
        found = {"version": __version__, "seed": self.seed, "prob": self.prob, "ranks": self.ranks}
        # The code comes before any call, which may fill a cache that it reads.
        code = {name: digest(generator) for name, generator in self.scenarios.items()}
        found |= {f"method {name!r}": digest(method) for name, method in self.methods.items()}
        for name in self.scenarios:
            data = self._try(name, f"The scenario {name!r}", self._digest)
            found[f"scenario {name!r}"] = [code[name], data]
        return found

    def _digest(self, task: Task) -> str:
        return digest_of_data(self.generate(task))

    def _check_seeding(self, task: Task) -> None:
        advice = "Draw all its random numbers from np.random.default_rng(seed)."
        if (first := self._digest(task)) != self._digest(task):
            raise ValueError(f"It gives different data for the same seed. {advice}")
        others = (Task(task.scenario, task.replicate + 1 + i) for i in range(OTHER_SEEDS))
        try:
            ignores_seed = all(self._digest(other) == first for other in others)
        except Exception:  # it is that replicate which will fail
            ignores_seed = False
        if ignores_seed:
            raise ValueError(f"It gives the same data for every seed. {advice}")

    def _check(self, method: Mapping[str, Any], task: Task) -> None:
        self.generate(task).check(**method)

    def _try[R](self, scenario: str, what: str, attempt: Callable[[Task], R]) -> R:
        errors = []
        for replicate in range(TRIAL_REPLICATES):
            try:
                return attempt(Task(scenario, replicate))
            except Exception as error:
                errors.append(error)
        raise ValueError(f"{what} cannot run. {described(errors[0])}") from errors[0]


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def takes(function: Callable[..., Any], name: str, or_any: bool = False) -> bool:
    """Whether it has that parameter or, with `or_any`, takes any keyword."""
    try:
        parameters = signature(function).parameters
    except (TypeError, ValueError):  # compiled functions may have no signature
        return False
    kinds = [parameter.kind for parameter in parameters.values()]
    return name in parameters or (or_any and Parameter.VAR_KEYWORD in kinds)


def grid(generator: Generator, **options: Any) -> dict[str, Generator]:
    """Scenarios for every combination of the options that are lists. The others stay fixed.

    >>> import bayesfda as bf
    >>> list(grid(bf.simulate.fgam, n=67, test=33, surface=["hill"], snr=[1, 4]))
    ['surface=hill, snr=1', 'surface=hill, snr=4']
    """
    if "seed" in options:
        raise ValueError("Each replicate has its own seed. Give the seed to the study.")
    varied = {k: list(v) for k, v in options.items() if isinstance(v, list | range | np.ndarray)}
    scenarios: dict[str, Generator] = {}
    for values in itertools.product(*varied.values()):
        chosen = dict(zip(varied, values, strict=True))
        name = ", ".join(f"{k}={_name_of(v)}" for k, v in chosen.items()) or _name_of(generator)
        if name in scenarios:
            raise ValueError(f"Two scenarios would be named {name!r}. Name them in a dict.")
        scenarios[name] = partial(generator, **{**options, **chosen})
    return scenarios


def _name_of(value: Any) -> str:
    value = value.func if isinstance(value, partial) else value
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)


def _named(given: Any, what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        items = list(given) if isinstance(given, list | tuple) else [given]
        given = {_name_of(item): item for item in items}
        if len(given) < len(items):
            raise ValueError(f"Two {what} have the same name. Name them in a dict.")
    if not given or not all(isinstance(name, str) for name in given):
        raise ValueError(f"{what} must hold at least one entry, and their names must be text.")
    return dict(given)


def _scenarios(given: Any) -> dict[str, Generator]:
    scenarios = _named(given, "scenarios")
    for name, value in scenarios.items():
        if isinstance(value, str):
            if value not in KINDS:
                raise ValueError(
                    f"There is no scenario {value!r}.{suggestion(value, KINDS)} bf.simulate.KINDS "
                    f"has {listed(KINDS, most=60)}."
                )
            scenarios[name] = KINDS[value]
        elif not callable(value) or not takes(value, "seed", or_any=True):
            raise ValueError(
                f"The scenario {name!r} must be a function that takes seed= and returns a "
                "Simulation, such as bf.simulate.fgam (not called), or a name in bf.simulate.KINDS."
            )
    return scenarios


def _methods(given: Any) -> dict[str, Method]:
    methods = _named({"default": {}} if given is None else given, "methods")
    for name, value in methods.items():
        if isinstance(value, str):
            methods[name] = {"formula" if "~" in value else "method": value}
        elif not isinstance(value, Mapping) and not callable(value):
            raise ValueError(
                f"The method {name!r} is {value!r}, but must be a formula, a way to fit such as "
                '"advi", a dict of options or a function. Name each: {"mine": {"draws": 500}}.'
            )
        if isinstance(methods[name], Mapping) and "seed" in methods[name]:
            raise ValueError(f"The method {name!r} sets a seed. Give the seed to the study.")
    return methods
