"""Public data sets, read from the files of the R packages that publish them.

No data ship with bayesfda. If the environment variable ``BAYESFDA_DATA`` names a folder, files are
read from there and the network is never used. Otherwise each is downloaded once and cached.

Curves on a common grid are wide: one row a curve, scalar columns first, then columns named
``<prefix>_<argument value>``. Sparse curves are long: one row a measurement. The licence given for
a set is that of the R package that ships it.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

__all__ = [
    "DataUnavailableError",
    "canadian_precipitation",
    "canadian_temperature",
    "cd4",
    "dti",
    "gasoline",
    "growth",
    "lidar",
    "medfly25",
    "medfly30",
    "pbcseq",
    "trawl",
]


class DataUnavailableError(OSError):
    """The original file of a data set is missing, has the wrong checksum or cannot be fetched."""


class _Source(NamedTuple):
    revision: str  # owner/repository/commit on GitHub
    sha256: str


_HOST = "https://raw.githubusercontent.com"
_TIMEOUT = 10  # seconds of silence before a download is given up
_FDA = "cran/fda/b21dd5c1e007887bfe15b1bc4f21ee8f6b7040a7"
_REFUND = "refunders/refund/839bb350497abbade51836da6587609242ea3920"
_SOURCES = {
    "lidar.txt.gz": _Source(
        "cran/SemiPar/85280c37a01d525e516a7f66545f097ac43ed128",
        "29825164f8cefaf4e34cd32af362785d7179e2f19ac8f768e3ca8dbcf49df9cf",
    ),
    "trawl.rda": _Source(
        "cran/sm/403652c39a9f6c19daaaf0fd7d910740d0440d0c",
        "5cff1a0c8c97cfc0b197d20820ec877b109a2eb19d8b9f3f384fdbd5609bd143",
    ),
    "medfly25.RData": _Source(
        "cran/fdapace/25b933450ec135f432606431cf5d78feae4a3d7b",
        "2307e819d22a947d38f93c52dea64bb56f519cbb9226e2c8a8531c13b825242f",
    ),
    "fruitfly.RData": _Source(
        "xmengju/RTFBoost/8ae1f51107c91d34342999becf832fb4c46ab3e3",
        "9762eee637c6118419de24a4d505e3c1f33ecae81222da48d054e2f7347c006c",
    ),
    "DTI.RData": _Source(
        _REFUND, "eebc9c1d5f24d9dd392ebd41a6735552eea42f620f370426c7a0495c0af80ea3"
    ),
    "CanadianWeather.rda": _Source(
        _FDA, "ab141788e5267cbb84fde9e107d59bf8c8e1c1230aecbe6bce61d30ac3771b75"
    ),
    "growth.rda": _Source(_FDA, "c060bcd755598a42ca2e30dff86479d45e4f9552901d3fbf5e7d88d86cb3ab45"),
    "cd4.RData": _Source(
        _REFUND, "522449708e1f85d77e4feb5409426b61c4ebc40d1caa5d007585ca92ac53d084"
    ),
    "gasoline.RData": _Source(
        _REFUND, "0c3ac77e1dcf842f98d2f31612b64692a6afca1729ea25718d05b59cdbf193c7"
    ),
    "pbc.rda": _Source(
        "cran/survival/e4f35ec7d7d7da14bf678a48c4304bb57d7047bb",
        "86ed4d908bccc801a01053b4e619a23e92d1b1bf8000a8429c7ced7632de44e2",
    ),
}


def lidar() -> pd.DataFrame:
    """Light detection and ranging: 221 readings whose noise grows with distance.

    Columns: ``range`` (distance travelled by the light) and ``logratio`` (log ratio of the light
    received from two lasers).

    From SemiPar, GPL (>= 2). Credit: Sigrist (ed., 1994); Ruppert, Wand and Carroll (2003).
    """
    return pd.read_csv(_locate("lidar.txt.gz"), sep=r"\s+")


def trawl() -> pd.DataFrame:
    """Catches in 155 survey trawls on the Great Barrier Reef.

    Columns: ``zone`` (1 closed to fishing, 0 open), ``year`` (0 for 1992, 1 for 1993),
    ``latitude``, ``longitude``, ``depth`` (6 missing) and the catch scores ``score1``, ``score2``.

    From sm, GPL (>= 2). Credit: Poiner et al. (1997).
    """
    return _table(_read("trawl.rda", "trawl"))


def medfly25() -> pd.DataFrame:
    """Daily egg counts of 789 Mediterranean fruit flies that lived at least 25 days.

    Columns: ``id``, ``remaining_eggs`` (laid after day 25) and ``eggs_1`` to ``eggs_25``.

    From fdapace, BSD 3-clause, copyright 2019 Hans-Georg Mueller and Jane-Ling Wang.
    Credit: Carey, Liedo, Müller, Wang and Chiou (1998).
    """
    long = _read("medfly25.RData", "medfly25")  # 25 consecutive rows a fly
    flies = {"id": long["ID"][::25], "remaining_eggs": long["nEggsRemain"][::25]}
    return _table(flies | _wide("eggs", range(1, 26), long["nEggs"].reshape(-1, 25)))


def medfly30() -> pd.DataFrame:
    """Daily egg counts and lifetimes of 667 flies, all of which are also in :func:`medfly25`.

    Columns: ``lifetime`` (days), ``remaining_eggs`` (laid after day 30) and ``eggs_1`` to
    ``eggs_30``.

    From RTFBoost, GPL (>= 3). Credit: Carey, Liedo, Müller, Wang and Chiou (1998); subset by
    Xiaomeng Ju and Matias Salibian-Barrera.
    """
    raw = _read("fruitfly.RData", "fruitfly")
    flies = {"lifetime": raw["lifetime"], "remaining_eggs": raw["eggs30"]}
    return _table(flies | _wide("eggs", range(1, 31), raw["eggs"]))


def dti() -> pd.DataFrame:
    """Fractional anisotropy along two brain tracts in 382 scans of 142 people.

    Columns: ``id``, ``visit``, ``visit_time`` (days since the first visit), ``nscans``, ``case``
    (1 multiple sclerosis, 0 control), ``sex``, ``pasat`` (a test score, missing for controls),
    ``cca_1`` to ``cca_93`` (corpus callosum, gaps in 6 rows) and ``rcst_1`` to ``rcst_55`` (right
    corticospinal tract, gaps in 125 rows).

    From refund, GPL (>= 2). Credit: Goldsmith, Bobb, Crainiceanu, Caffo and Reich (2011);
    Goldsmith, Crainiceanu, Caffo and Reich (2010). Written work that uses these data must say:
    "The MRI/DTI data were collected at Johns Hopkins University and the Kennedy-Krieger Institute".
    """
    scans = _read("DTI.RData", "DTI")
    cca = _wide("cca", range(1, 94), scans.pop("cca"))
    rcst = _wide("rcst", range(1, 56), scans.pop("rcst"))
    return _table(scans | cca | rcst)


def canadian_temperature() -> pd.DataFrame:
    """Daily temperature at 35 Canadian weather stations, averaged over 1960-1994.

    Columns: ``place``, ``province``, ``region``, ``latitude_north``, ``longitude_west`` and
    ``temp_1`` to ``temp_365`` (degrees Celsius).

    From fda, GPL (>= 2). Credit: Ramsay and Silverman (2002, 2005); Ramsay, Hooker and Graves
    (2009).
    """
    return _weather("temp", "Temperature.C")


def canadian_precipitation() -> pd.DataFrame:
    """Average daily precipitation at the 35 stations of :func:`canadian_temperature`.

    Columns: ``place``, ``province``, ``region``, ``latitude_north``, ``longitude_west`` and
    ``precip_1`` to ``precip_365`` (mm). 27 values are zero; fda raises them to 0.05 to take logs.

    From fda, GPL (>= 2). Credit: Ramsay and Silverman (2002, 2005); Ramsay, Hooker and Graves
    (2009).
    """
    return _weather("precip", "Precipitation.mm")


def growth() -> pd.DataFrame:
    """Heights of the 39 boys and 54 girls of the Berkeley growth study.

    Columns: ``id``, ``sex`` and ``height_1``, ``height_1.25``, ..., ``height_18`` (cm, at 31
    unequally spaced ages in years).

    From fda, GPL (>= 2). Credit: Tuddenham and Snyder (1954); Ramsay and Silverman (2002, 2005);
    Ramsay, Hooker and Graves (2009).
    """
    raw = _read("growth.rda", "growth")
    boys, girls = raw["hgtm"], raw["hgtf"]  # (age, child)
    children = {
        "id": np.concatenate([boys["dim_1"], girls["dim_1"]]),
        "sex": ["male"] * boys.shape[1] + ["female"] * girls.shape[1],
    }
    return _table(children | _wide("height", raw["age"], np.hstack([boys, girls]).T))


def cd4() -> pd.DataFrame:
    """Sparse CD4 cell counts of 366 people, long: 1,888 rows, 1 to 11 a person.

    Columns: ``id``, ``month`` (since seroconversion, -18 to 42) and ``count``.

    From refund, GPL (>= 2). Credit: Goldsmith, Greven and Crainiceanu (2013).
    """
    matrix = _read("cd4.RData", "cd4")  # (person, month)
    counts, months = matrix.values, matrix["dim_1"].values.astype(int)
    row, column = np.nonzero(~np.isnan(counts))
    return _table({"id": row + 1, "month": months[column], "count": counts[row, column]})


def gasoline() -> pd.DataFrame:
    """Octane numbers and near-infrared spectra of 60 gasoline samples.

    Columns: ``octane`` and ``nir_900`` to ``nir_1700`` (log(1/reflectance), every 2 nm).

    From refund, GPL (>= 2). Credit: Kalivas (1997), who made the data available.
    """
    raw = _read("gasoline.RData", "gasoline")
    return _table({"octane": raw["octane"]} | _wide("nir", range(900, 1701, 2), raw["NIR"]))


def pbcseq() -> pd.DataFrame:
    """Mayo Clinic trial in primary biliary cirrhosis, long: 1,945 visits of 312 patients.

    Columns fixed for a patient: ``id``, ``futime`` (days followed), ``status`` (0 censored,
    1 transplant, 2 dead), ``trt`` (0 or 1), ``age``, ``sex``. For each visit: ``day``, ``ascites``,
    ``hepato``, ``spiders``, ``edema``, ``bili``, ``chol``, ``albumin``, ``alk_phos``, ``ast``,
    ``platelet``, ``protime``, ``stage``. Laboratory values may not be missing at random.

    From survival, LGPL (>= 2). Credit: Therneau and Grambsch (2000).
    """
    return _table(_read("pbc.rda", "pbcseq"))


def _weather(prefix: str, variable: str) -> pd.DataFrame:
    raw = _read("CanadianWeather.rda", "CanadianWeather")
    stations = {name: raw[name] for name in ("place", "province", "region")}
    stations["latitude_north"], stations["longitude_west"] = raw["coordinates"].values.T
    return _table(stations | _wide(prefix, range(1, 366), raw["dailyAv"].sel(dim_2=variable).T))


def _wide(prefix: str, grid: Iterable[float], curves: Any) -> dict[str, Any]:
    """Split a (curve, point) matrix into columns named after the grid."""
    return {f"{prefix}_{t:g}": v for t, v in zip(grid, np.asarray(curves).T, strict=True)}


def _table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Build a table with snake_case names. A decimal point, as in ``height_1.25``, stays."""
    return pd.DataFrame(
        {re.sub(r"\.(?!\d)", "_", k.lower()): _column(v) for k, v in columns.items()}
    )


def _column(vector: Any) -> Any:
    """Turn an R vector into text, int64 (whole numbers, none missing) or float64."""
    if np.asarray(vector).dtype.kind in "OU":
        return [str(value) for value in vector]
    values = np.ma.filled(np.ma.asarray(vector).astype(float), np.nan)
    # R's NA can be a signalling NaN, which makes NumPy warn in ordinary arithmetic.
    values = np.where(np.isnan(values), np.nan, values)
    return values.astype(np.int64) if np.all(values == np.round(values)) else values


def _read(file: str, name: str) -> Any:
    """Read one object from an R data file. A data frame comes back as a dict of columns."""
    path = _locate(file)
    import rdata

    # rdata's own data frame constructor fails on matrix columns.
    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "data.frame": lambda columns, attrs: columns}
    # Old files declare no encoding, and rdata warns unless it is given one.
    return rdata.read_rda(path, constructor_dict=classes, default_encoding="utf-8")[name]


def _locate(file: str) -> Path:
    """Return the path of an original file whose checksum has been verified."""
    revision, sha256 = _SOURCES[file]
    url = f"{_HOST}/{revision}/data/{file}"
    folder = os.environ.get("BAYESFDA_DATA")
    try:
        if folder:
            return _verified(Path(folder).expanduser() / file, sha256)
        return _download(url, file, sha256)
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
        action = f"read {file} from BAYESFDA_DATA={folder}" if folder else f"download {file}"
        raise DataUnavailableError(
            f"Could not {action}: {error}\nEither save {url} in a folder and set BAYESFDA_DATA to "
            "that folder, or leave BAYESFDA_DATA unset and retry with network access."
        ) from error


def _verified(path: Path, sha256: str) -> Path:
    found = hashlib.sha256(path.read_bytes()).hexdigest()
    if found != sha256:
        raise ValueError(f"its SHA256 is {found}, expected {sha256}.")
    return path


def _download(url: str, file: str, sha256: str) -> Path:
    import pooch

    cache = pooch.os_cache("bayesfda")
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
    return Path(pooch.retrieve(url, f"sha256:{sha256}", file, cache, downloader=downloader))
