"""A file of each released format version opens whole, and predicts what it did then."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayesfda as bf

FOLDER = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_a_released_file_opens(path):
    """Each was saved with its own predictions added to `idata`, as the group `expected`."""
    post = bf.load(path)
    expected = xr.load_datatree(path)["expected"]
    np.testing.assert_allclose(post.predict(kind="link")["mean"], expected["mean"], atol=1e-10)
    assert len(post.summary())
    for label in post.edf.index:
        assert np.isfinite(post.effect(label)["mean"]).all()
