"""Files of each released format version open whole, and give what they did then.

Each was saved with one of its own Bands added to `idata`, as the group `expected`, whose
attribute `call` names the method. Without one, it is a prediction of the link.
"""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bayesfda as bf

FOLDER = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_a_released_file_opens(path):
    result, expected = bf.load(path), xr.load_datatree(path)["expected"]
    call = expected.attrs.get("call")
    band = getattr(result, call)() if call else result.predict(kind="link")
    np.testing.assert_allclose(band["mean"], expected["mean"], atol=1e-8)
    assert str(result.summary())
    for label in () if call else result.edf.index:
        assert np.isfinite(result.effect(label)["mean"]).all()
