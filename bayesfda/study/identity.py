"""Digests that are the same in every process, so that a study can tell its own checkpoint."""

import contextlib
import dis
import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from os import PathLike
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.data.curves import Curves
from bayesfda.simulate import Simulation

MAX_DEPTH = 10


def digest_of_data(sim: Simulation) -> str:
    truths = {name: target.truth for name, target in sim.targets().items()}
    return digest_of_code([sim.data, truths, sim.formula, sim.options, sim.nulls])


def digest_of_code(value: Any, captured: bool = True) -> str:
    """Of options, or of a function's code and arguments.

    With `captured`, the variables that a function reads from outside count too, but for lists and
    sets, which often hold a log.
    """
    digest = hashlib.sha256()
    for piece in _pieces(value, captured, ()):
        digest.update(piece if isinstance(piece, bytes) else piece.encode() + b"\0")
    return digest.hexdigest()[:16]


def _pieces(value: Any, captured: bool, within: tuple[int, ...]) -> Iterator[str | bytes]:
    if value is None or isinstance(value, str | bytes | Number | range | PathLike | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        # Single precision, as the last digits may differ between machines.
        with np.errstate(over="ignore"):
            yield (value.astype(np.float32) if value.dtype.kind == "f" else value).tobytes()
    elif id(value) not in within and len(within) < MAX_DEPTH:
        for part in _parts(value, captured):
            yield from _pieces(part, captured, (*within, id(value)))


def _parts(value: Any, captured: bool) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, pd.DataFrame | xr.Dataset):
        return [dict(value.items())]
    if isinstance(value, np.ndarray | pd.Series | xr.DataArray):
        array = np.asarray(value)
        return list(array.flat) if array.dtype == object else [array]
    if isinstance(value, Curves):
        return [value.grid, *value.observations()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, FunctionType) and not str(value.__module__).startswith("bayesfda."):
        outside = _outside(value) if captured else []
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *outside]
    if isinstance(value, type | ModuleType | FunctionType):
        return [value.__name__]
    return _parts_of_object(value)


def _parts_of_object(value: Any) -> list[Any]:
    if hasattr(value, "owner") and hasattr(value, "eval"):  # a PyMC prior, as a graph
        if value.owner is not None:
            return [str(value.owner.op), *value.owner.inputs]
        return [getattr(value, "data", None)]
    methods = [part for part in vars(type(value)).values() if isinstance(part, FunctionType)]
    codes = [method.__code__ for method in methods] if callable(value) else []
    return [type(value), getattr(value, "__name__", None), getattr(value, "__dict__", None), *codes]


def _outside(function: FunctionType) -> list[Any]:
    """What a function reads from its closure and its module. Imported functions count by name."""
    values = [function.__globals__.get(name) for name in _names(function.__code__)]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return [
        value.__name__
        if isinstance(value, FunctionType) and value.__module__ != function.__module__
        else value
        for value in values
        if not isinstance(value, list | set)
    ]


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return [i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL"] + inner
