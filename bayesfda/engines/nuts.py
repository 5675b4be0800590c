"""NUTS, by handing nutpie a compiled density that needs neither PyTensor nor the GIL."""

from contextlib import suppress
from typing import Any, ClassVar, Protocol

import numpy as np

from bayesfda.arrays import Array
from bayesfda.engines import kernels
from bayesfda.engines.options import Options
from bayesfda.runtime import current_job

STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}
HOPELESS_DIVERGENCES = 10  # after one careful run, a slower one would not cure this many
CAREFUL_ACCEPT = (0.97, 0.995)


class Compiled(Protocol):
    """A log density that is roughly standard normal, as a C function and the table it reads."""

    size: int
    table: Array
    tune: ClassVar[int]
    target_accept: ClassVar[float]

    @property
    def c_function(self) -> Any: ...


def sample_density(
    density: Compiled, options: Options, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Points of shape (chains * draws, size), and the sampler's statistics by chain and draw."""
    model = _as_nutpie_model(density)
    draws, statistics = sample_model(model, options, density.tune, density.target_accept, rng)
    return draws["x"].reshape(-1, density.size), statistics


def sample_model(
    model: Any, options: Options, tune: int, target_accept: float, rng: np.random.Generator
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Unless the user set `target_accept`, a run with divergences is redone with smaller steps."""
    targets = (target_accept, *CAREFUL_ACCEPT)
    for target in targets if options.target_accept is None else (options.target_accept,):
        draws, statistics = _run(model, options, options.tune or tune, target, rng)
        divergences = statistics["diverging"].sum()
        if not divergences or (target > target_accept and divergences > HOPELESS_DIVERGENCES):
            break
    return draws, statistics


def _run(
    model: Any, options: Options, tune: int, target_accept: float, rng: np.random.Generator
) -> tuple[dict[str, Array], dict[str, Array]]:
    import nutpie
    import pyarrow

    job = current_job()

    def report(chains: list[Any]) -> None:
        done = sum(chain.finished_draws for chain in chains)
        job.report("Sampling", done / sum(chain.total_draws for chain in chains))

    # A blocking call would swallow Ctrl-C, and return the unfinished chains as if they were whole.
    sampler = nutpie.sample(
        model,
        draws=options.draws,
        tune=tune,
        chains=options.chains,
        cores=min(job.cores, options.chains),
        seed=int(rng.integers(2**63)),
        target_accept=target_accept,
        progress_bar=False,
        progress_callback=None if job.progress is False else report,
        return_raw_trace=True,
        blocking=False,
    )
    try:
        draws, statistics = sampler.wait().get_arrow_trace()
    except BaseException:
        with suppress(RuntimeError, ValueError):  # it may have stopped already
            sampler.cancel()
        raise

    def gather(batches: list[Any], name: str) -> Array:
        columns = [pyarrow.array(batch.column(name))[tune:] for batch in batches]
        flat = [column.flatten() if hasattr(column, "flatten") else column for column in columns]
        return np.stack([column.to_numpy(zero_copy_only=False) for column in flat])

    return (
        {name: gather(draws, name) for name in draws[0].column_names},
        {ours: gather(statistics, theirs) for theirs, ours in STATISTICS.items()},
    )


def _as_nutpie_model(density: Compiled) -> Any:
    """nutpie has no public way to take a C function, so its version is capped."""
    from nutpie.compile_pymc import CompiledPyMCModel

    size = density.size

    def start(seed: int) -> Array:
        return np.random.default_rng(seed).uniform(-1, 1, size)

    return CompiledPyMCModel(
        compiled_logp_func=density.c_function,
        compiled_expand_func=kernels.c_function("copy"),
        initial_point_func=start,
        user_data=density.table,
        _n_dim=size,
        n_expanded=size,
        shape_info=(["x"], [slice(0, size)], [(size,)]),
        _shapes={"x": (size,)},
        dims={},
        _coords={},
        shared_data={},
        shared_var_keys={},
        logp_func=None,
        expand_func=None,
    )
