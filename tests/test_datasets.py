import gzip
import hashlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pooch
import pytest

from bayesfda import datasets
from bayesfda.datasets import DataUnavailableError

NAMES = [name for name in datasets.__all__ if name.islower()]
FILE = "lidar.txt.gz"
URL_PATH = f"/cran/SemiPar/85280c37a01d525e516a7f66545f097ac43ed128/data/{FILE}"
CONTENT = gzip.compress(b"range logratio\n1  0.5\n2  -0.25\n", mtime=0)
TABLE = pd.DataFrame({"range": [1, 2], "logratio": [0.5, -0.25]})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_loader_matches_the_csv_made_by_r(name: str, originals: Path) -> None:
    path = originals.parent / f"{name}.csv"
    if not path.is_file():
        pytest.skip(f"no table to compare with at {path}")
    table = getattr(datasets, name)()
    expected = pd.read_csv(path)
    # R writes 15 significant digits.
    pd.testing.assert_frame_equal(table, expected, check_index_type=True, rtol=1e-13, atol=0)
    assert all(type(column) is str for column in table.columns)
    with np.errstate(invalid="raise"):  # missing values are quiet NaNs
        np.add(table.select_dtypes("number").to_numpy(), 1)


def test_dataset_fixture_hands_out_copies(dataset: Callable[[str], pd.DataFrame]) -> None:
    table = dataset("lidar")
    table.loc[0, "range"] = -1
    assert dataset("lidar").loc[0, "range"] == 390


@dataclass
class Upstream:
    cache: Path
    url: str = ""
    status: int | None = 200  # None never answers
    body: bytes = CONTENT
    requests: list[str] = field(default_factory=list)


@pytest.fixture
def upstream(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Upstream]:
    """Replace GitHub by a loopback server with a made-up lidar file, and start with no cache."""
    state = Upstream(cache=tmp_path / "cache" / "bayesfda")
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            state.requests.append(self.path)
            if state.status is None:
                finished.wait()
                return
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"http://127.0.0.1:{server.server_port}"
        state.url = host + URL_PATH
        source = datasets._SOURCES[FILE]._replace(sha256=hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(datasets._SOURCES, FILE, source)
        monkeypatch.setattr(datasets, "_HOST", host)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache" / name)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("BAYESFDA_DATA", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield state
        finished.set()
        server.shutdown()


@pytest.fixture
def folder(upstream: Upstream, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("BAYESFDA_DATA", str(tmp_path))
    return tmp_path


def assert_unavailable(upstream: Upstream, reason: str) -> None:
    with pytest.raises(DataUnavailableError, match=reason) as caught:
        datasets.lidar()
    assert isinstance(caught.value, OSError)
    for part in (f" {FILE}", upstream.url, "set BAYESFDA_DATA", "network access"):
        assert part in str(caught.value)
    assert not (upstream.cache / FILE).exists()


def test_folder_is_read_without_a_download(upstream: Upstream, folder: Path) -> None:
    (folder / FILE).write_bytes(CONTENT)
    pd.testing.assert_frame_equal(datasets.lidar(), TABLE)
    assert upstream.requests == []


def test_file_missing_from_the_folder(upstream: Upstream, folder: Path) -> None:
    assert_unavailable(upstream, "No such file")
    assert upstream.requests == []


def test_wrong_checksum_in_the_folder(upstream: Upstream, folder: Path) -> None:
    (folder / FILE).write_bytes(b"altered")
    assert_unavailable(upstream, f"SHA256 is {hashlib.sha256(b'altered').hexdigest()}")
    assert (folder / FILE).read_bytes() == b"altered"
    assert upstream.requests == []


def test_download_happens_once(upstream: Upstream) -> None:
    for _ in range(2):
        pd.testing.assert_frame_equal(datasets.lidar(), TABLE)
    assert upstream.requests == [URL_PATH]
    assert (upstream.cache / FILE).read_bytes() == CONTENT


def test_damaged_cache_is_replaced(upstream: Upstream) -> None:
    upstream.cache.mkdir(parents=True)
    (upstream.cache / FILE).write_bytes(b"altered")
    pd.testing.assert_frame_equal(datasets.lidar(), TABLE)


def test_download_with_a_wrong_checksum(upstream: Upstream) -> None:
    upstream.body = b"altered"
    assert_unavailable(upstream, "SHA256")


def test_failed_download_is_not_retried(upstream: Upstream) -> None:
    upstream.status = 404
    assert_unavailable(upstream, "404 Client Error")
    assert upstream.requests == [URL_PATH]


def test_silent_server_times_out(upstream: Upstream, monkeypatch: pytest.MonkeyPatch) -> None:
    upstream.status = None
    monkeypatch.setattr(datasets, "_TIMEOUT", 0.05)
    assert_unavailable(upstream, r"timeout=0\.05")
