"""Shared fixtures. Real data come only from the folder BAYESFDA_DATA names, never the network."""

import json
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
import pytest

os.environ["MPLBACKEND"] = "Agg"  # before anything imports Matplotlib


@pytest.fixture(scope="session")
def originals() -> Path:
    """The folder of upstream data files. Its parent may hold results made with R."""
    folder = os.environ.get("BAYESFDA_DATA")
    if not folder:
        pytest.skip("BAYESFDA_DATA is not set, and tests do not download data")
    return Path(folder).expanduser().absolute()


@pytest.fixture(scope="session")
def dataset(originals: Path) -> Callable[[str], pd.DataFrame]:
    """``dataset("dti")`` gives a copy of that table, which the test may change freely."""
    from bayesfda import datasets

    load = cache(lambda name: getattr(datasets, name)())
    return lambda name: load(name).copy()


@pytest.fixture(scope="session")
def reference(originals: Path) -> Any:
    """What mgcv, refund and fda give on the data sets."""
    path = originals.parent / "reference.json"
    if not path.is_file():
        pytest.skip(f"no reference results at {path}")
    return json.loads(path.read_text(encoding="utf-8"))
