"""One netCDF file for a result: ArviZ's groups, JSON for the structure, and arrays."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesfda.arrays import Array
from bayesfda.drafts import draft_of
from bayesfda.stored import decode, encode

FORMAT_VERSION = 1
_VERSION_KEY, _GROUP = "bayesfda_format", "bayesfda"


def write(path: str | os.PathLike[str], content: Any, idata: xr.DataTree) -> None:
    arrays: dict[str, Array] = {}
    structure = json.dumps(encode(content, arrays))
    arrays["structure"] = np.frombuffer(structure.encode(), dtype=np.uint8)
    tree = idata.map_over_datasets(_with_plain_labels)
    tree.attrs[_VERSION_KEY] = FORMAT_VERSION
    tree[_GROUP] = xr.Dataset(
        {name: ([f"{name}_{i}" for i in range(a.ndim)], a) for name, a in arrays.items()},
        attrs={"checksum": _checksum(arrays)},
    )
    with draft_of(path) as draft:
        tree.to_netcdf(draft, engine="h5netcdf")


def _with_plain_labels(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF holds text and numbers, but not labels such as tuples."""
    labels = {k: list(map(str, c.values)) for k, c in dataset.coords.items() if c.dtype == object}
    return dataset.assign_coords(labels)


def _checksum(arrays: Mapping[str, Array]) -> int:
    total = 0
    for name in sorted(arrays):
        if arrays[name].dtype.kind != "M":  # netCDF may change a date's unit
            total = zlib.crc32(np.ascontiguousarray(arrays[name]), total)
    return total


def read(path: str | os.PathLike[str]) -> tuple[Any, xr.DataTree]:
    if not (path := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            version = opened.attrs.pop(_VERSION_KEY, None) if _GROUP in opened else None
            version = version if isinstance(version, np.integer) else None
            tree = opened.load() if version == FORMAT_VERSION else opened
    except Exception as error:  # HDF5 reports damage through many kinds
        raise ValueError(
            f"{path} is not a saved fit, or is damaged or cut short: {error}"
        ) from None
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a fit that bayesfda saved.")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this bayesfda reads up to "
            f"{FORMAT_VERSION}. Upgrade bayesfda."
        )
    arrays = {str(name): variable.values for name, variable in tree[_GROUP].data_vars.items()}
    if (checksum := tree[_GROUP].attrs.get("checksum")) is not None and checksum != _checksum(
        arrays
    ):
        raise ValueError(f"{path} is damaged: its numbers have changed since it was saved.")
    try:
        content = decode(json.loads(arrays["structure"].tobytes()), arrays)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or from a newer bayesfda: {error!r}") from None
    return content, tree.drop_nodes(_GROUP)
