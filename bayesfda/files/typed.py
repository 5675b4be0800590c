"""Parquet and netCDF, whose columns come with names and types."""

from pathlib import Path

import pandas as pd
import xarray as xr

from bayesfda.data.curves import Curves
from bayesfda.data.sources import find_variables
from bayesfda.files.cells import text_of
from bayesfda.files.header import HEAD_ROWS, Header
from bayesfda.files.limits import MAX_BYTES, check_limit, check_shape
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table
from bayesfda.files.values import Values
from bayesfda.messages import listed


def _typed(frame: pd.DataFrame, given: Settings, usual: Settings, id: str | None = None) -> Table:
    """A table whose format gives it a header."""
    header = Header(tuple(map(text_of, frame.columns)))
    cells = frame.set_axis(range(frame.shape[1]), axis=1)
    cells.index = pd.RangeIndex(1, len(cells) + 1, name="row")
    values = Values.of(cells.head(HEAD_ROWS).to_numpy(dtype=object), given, usual)
    return Table(header, cells, values, id=id)


def open_parquet(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    from pyarrow import parquet

    found = parquet.read_metadata(path)
    check_shape(found.num_rows, found.num_columns)
    unpacked = sum(found.row_group(i).total_byte_size for i in range(found.num_row_groups))
    check_limit(unpacked, MAX_BYTES, "bytes inside")
    frame = pd.read_parquet(path)
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return _typed(frame.reset_index(named) if named else frame, given, usual)


def open_netcdf(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    """Variables over two dimensions become the columns of a wide table."""
    with path.open("rb") as file:
        engine = "scipy" if file.read(3) == b"CDF" else "h5netcdf"
    with xr.open_dataset(path, engine=engine, create_default_indexes=False) as opened:
        if "bayesfda_format" in opened.attrs:
            raise ValueError("It is a saved fit, and not data.")
        header = Header(tuple(map(str, opened.variables)))
        wanted = [header.names[i] for name in needs.names for i in header.matches(name)]
        if absent := [name for name in needs.names if not header.has(name)]:
            raise ValueError(f"It has no variable {absent[0]!r}. It has {header.described()}.")
        names = wanted or [str(name) for name, v in opened.data_vars.items() if v.ndim in (1, 2)]
        if deep := [name for name in names if opened[name].ndim > 2]:
            raise ValueError(
                f"{deep[0]!r} has the dimensions {listed(opened[deep[0]].dims)}, but a curve has "
                "two. Select or stack the others."
            )
        kept = [n for n, v in opened.variables.items() if v.ndim == 1 or n in names]
        check_shape(sum(opened[name].size for name in kept), 1)
        dataset = xr.Dataset({name: opened[name].variable.load() for name in kept})
    curves = [name for name in names if dataset[name].ndim == 2]
    if curves and given.t in dataset.dims and "t" not in dataset.variables:
        dataset = dataset.rename({given.t: "t"})
    wide, sizes = [], dataset.sizes
    along = {dim for name in names if dataset[name].ndim == 1 for dim in dataset[name].dims}
    for name in curves:
        found: Curves = find_variables(dataset, [name])[0][name]
        check_shape(len(found), found.grid.size)
        wide.append(pd.DataFrame(found.values, columns=[f"{name}_{t}" for t in found.grid]))
        fitting = [dim for dim in dataset[name].dims if sizes[dim] == len(found) and dim != "t"]
        own = [dim for dim in fitting if found.ids.equals(dataset.indexes.get(dim))]
        along |= set(along.intersection(fitting) or (own or fitting)[:1])
    if len(along) != 1:
        raise ValueError(
            f"The variables {listed(names)} must share one dimension of rows, but lie along "
            f"{listed(along) or 'none'}. Give a formula that names only those that do."
        )
    dim = along.pop()
    scalars = {name: v.values for name, v in dataset.variables.items() if v.dims == (dim,)}
    frame = pd.concat([pd.DataFrame(scalars), *wide], axis=1)
    return _typed(frame, given, usual, str(dim) if curves and dim in scalars else None)
