"""Benchmarks by name, served from this machine."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from python_tests.data.samples import RAGGED, split_rows, tabbed
from rhkh_ext.data import catalogue, download, load_dataset
from rhkh_ext.errors import UserError

SPLITS = {"train": RAGGED[4:], "valid": RAGGED[:2], "test": RAGGED[2:4]}


@pytest.fixture
def publish(save, tmp_path, monkeypatch):
    """Makes `Tiny` the only benchmark, at a path of a local server. Returns the requests made."""
    files = [save(tabbed(rows), f"site/tiny/{split}.txt") for split, rows in SPLITS.items()]
    with tarfile.open(tmp_path / "site/tiny.tar.gz", "w:gz") as archive:
        for file in files:
            archive.add(file, f"../{file.name}")
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.delenv("RHKH_DATA", raising=False)
    monkeypatch.setenv("RHKH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def at(path):
        url = path and f"http://127.0.0.1:{server.server_port}/{path}"
        tiny = catalogue.Benchmark("Tiny", "us", "", url, digest)
        monkeypatch.setattr(catalogue, "BENCHMARKS", [tiny])
        return requests

    yield at
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("path", "count"), [("tiny", 3), ("tiny.tar.gz", 1)])
def test_downloads_once_and_repairs_a_damaged_cache(publish, tmp_path, path, count):
    requests = publish(path)
    assert split_rows(load_dataset("Tiny")) == split_rows(load_dataset("tiny")) == SPLITS
    assert len(requests) == count
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["Tiny"]
    (tmp_path / "cache/Tiny/test.txt").write_text("studied\ta\tb\tc\n")
    assert split_rows(load_dataset("Tiny")) == SPLITS
    assert len(requests) == 2 * count


def test_a_wrong_hash_leaves_nothing_in_the_cache(publish, save, tmp_path):
    publish("tiny")
    save("studied\ta\tb\tc\n", "site/tiny/valid.txt")
    with pytest.raises(UserError, match="SHA-256"):
        load_dataset("Tiny")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(("path", "problem"), [("gone", "404"), (None, "no stable download")])
def test_a_failed_download_says_where_to_put_the_files(publish, path, problem):
    publish(path)
    with pytest.raises(UserError, match=rf"{problem}.*\$RHKH_DATA/Tiny"):
        load_dataset("Tiny")


def test_an_oversized_download_is_cut_off(publish, monkeypatch):
    publish("tiny")
    monkeypatch.setattr(download, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="larger than"):
        load_dataset("Tiny")


def test_a_local_copy_comes_first(publish, tmp_path, monkeypatch):
    requests = publish("tiny")
    (tmp_path / "site/tiny").rename(tmp_path / "site/Tiny")
    monkeypatch.setenv("RHKH_DATA", str(tmp_path / "site"))
    assert split_rows(load_dataset("Tiny")) == SPLITS
    assert not requests
