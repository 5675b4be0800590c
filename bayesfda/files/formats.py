"""Opening a file as a Table, by its extension."""

import zipfile
from pathlib import Path

from bayesfda.files.excel import open_excel
from bayesfda.files.limits import MAX_BYTES, check_limit
from bayesfda.files.settings import Needs, Settings
from bayesfda.files.table import Table
from bayesfda.files.text import open_text
from bayesfda.files.typed import open_netcdf, open_parquet

_OPENERS = {
    **dict.fromkeys((".xlsx", ".xlsm"), (open_excel, "an Excel")),
    **dict.fromkeys((".parquet", ".pq"), (open_parquet, "a Parquet")),
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf"), (open_netcdf, "a netCDF")),
}
OTHER_FORMATS = (
    ".xls", ".xlsb", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".zip", ".rds", ".rda", ".rdata",
    ".mat", ".sav", ".dta", ".sas7bdat", ".json", ".feather", ".pkl", ".npy", ".npz", ".pdf",
)  # fmt: skip


def open_table(path: Path, needs: Needs, given: Settings, usual: Settings) -> Table:
    """`usual` is how an earlier file was read, and counts only where this one leaves a doubt."""
    suffix = path.suffix.lower()
    if suffix in OTHER_FORMATS:
        raise ValueError(f"{suffix} files are not read. Save it as CSV, .xlsx, Parquet or netCDF.")
    check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    if not path.stat().st_size:
        raise ValueError("It is empty.")
    opener, kind = _OPENERS.get(suffix, (open_text, "a text"))
    try:
        table = opener(path, needs, given, usual)
    except PermissionError:
        raise
    except (OSError, KeyError, SyntaxError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"It is not {kind} file, or is damaged: {error}") from None
    if table.cells.empty:
        raise ValueError(f"It has no rows of data under the header {table.header.described()}.")
    return table
