"""Digests that are the same in every process, so that a study can tell its own checkpoint.

The user's own functions, classes and modules count by their code and by what it reads. Those of
this package and of installed libraries count by name.
"""

import contextlib
import dis
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, timedelta
from functools import cache, cached_property, partial
from itertools import chain
from logging import Logger
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesfda.data.curves import Curves
from bayesfda.simulate import Simulation

MAX_DEPTH = 10  # of values within values, counted from the nearest function
_PLAIN = (str, bytes, Number, range, slice, os.PathLike, np.generic, date, timedelta)
_LIBRARIES = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))


def digest_of_data(sim: Simulation) -> str:
    truths = {name: target.truth for name, target in sim.targets().items()}
    return digest([sim.data, truths, sim.formula, sim.options, sim.nulls])


def digest(value: Any) -> str:
    """Of data, of options, or of a function with its arguments and all that it reads."""
    found, met = hashlib.sha256(), list[Any]()
    for part in chain([value], map(_definition, met)):  # `met` grows as this goes
        for piece in _pieces(part, (), met):
            found.update(piece if isinstance(piece, bytes) else piece.encode() + b"\0")
    return found.hexdigest()[:16]


def sources() -> list[object]:
    """What a new process would import the user's modules from, and when each was last edited."""
    stamps: list[object] = [os.getcwd(), *sys.path]
    for name, module in sorted(sys.modules.copy().items()):
        if name != "__main__" and (file := _file_of(module)) and _is_own_file(file):
            with contextlib.suppress(OSError):
                stamps.append((file, os.stat(file).st_mtime_ns))
    return stamps


def _file_of(module: object) -> str | None:
    file = inspect.getattr_static(module, "__file__", None)  # which wakes no lazy module
    return file if isinstance(file, str) else None


@cache
def _is_own_file(file: str) -> bool:
    path = Path(file)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not is_installed and not any(map(path.is_relative_to, _LIBRARIES))


def _is_own(value: Any) -> bool:
    """Of a module, class or function. One from a notebook or `runpy` has no module with a file."""
    name = value.__name__ if isinstance(value, ModuleType) else str(value.__module__)
    if file := _file_of(sys.modules.get(name)):
        return name == "__main__" or _is_own_file(file)
    return name.partition(".")[0] not in sys.stdlib_module_names


def _pieces(value: Any, within: tuple[int, ...], met: list[Any]) -> Iterator[str | bytes]:
    """The user's functions and classes are added to `met`, and stand here as their place in it."""
    if value is None or isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        # Single precision, as the last digits may differ between machines.
        with np.errstate(over="ignore"):
            yield (value.astype(np.float32) if value.dtype.kind == "f" else value).tobytes()
    elif isinstance(value, type | FunctionType) and _is_own(value):
        if value not in met:
            met.append(value)
        yield str(met.index(value))
    elif id(value) not in within and len(within) < MAX_DEPTH:
        for part in _parts(value):
            yield from _pieces(part, (*within, id(value)), met)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=str) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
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
    if isinstance(value, property | cached_property):
        return [value.fget if isinstance(value, property) else value.func]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
        return [value.__name__, *_enclosed(value)]
    if isinstance(value, type | ModuleType | FunctionType):
        return [value.__name__]
    return [] if isinstance(value, Logger) else _parts_of_object(value)


def _parts_of_object(value: Any) -> list[Any]:
    if hasattr(value, "owner") and hasattr(value, "eval"):  # a PyMC prior, as a graph
        if value.owner is not None:
            return [str(value.owner.op), *value.owner.inputs]
        return [getattr(value, "data", None)]
    if hasattr(value, "__wrapped__"):  # cached, compiled or static: the rest is not its meaning
        return [value.__wrapped__]
    state = getattr(value, "__dict__", None)
    if state is None and is_dataclass(value):
        state = {field.name: getattr(value, field.name, None) for field in fields(value)}
    return [type(value), getattr(value, "__name__", None), state]


def _definition(value: type | FunctionType) -> list[Any]:
    if isinstance(value, type):
        members = vars(value).items()
        own = {k: v for k, v in members if not k.startswith("__") or isinstance(v, FunctionType)}
        return [value.__bases__, own]
    instructions = list(_instructions(value.__code__))
    read = [value.__globals__.get(i.argval) for i in instructions if i.opname == "LOAD_GLOBAL"]
    read += _enclosed(value)
    names = sorted({i.argval for i in instructions if i.opname == "LOAD_ATTR"})
    opened = set()
    for item in read:  # it grows, so that `package.module.name` is followed
        if isinstance(item, ModuleType) and item not in opened and _is_own(item):
            opened.add(item)
            read.extend(vars(item)[name] for name in names if name in vars(item))
    return [value.__code__, value.__defaults__, value.__kwdefaults__, *read]


def _enclosed(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            yield cell.cell_contents


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for part in code.co_consts:
        if isinstance(part, CodeType):
            yield from _instructions(part)
