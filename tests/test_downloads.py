import http.server
import threading

import pytest

import quatkg
from quatkg.data.sources import downloads

CONTENT = b"a\tr\tb\t1\nb\tr\tc\t2\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server that stands in for ICEWS14's address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(server.body)

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.body = 0, 200, CONTENT
    files = dict.fromkeys(downloads.DATASETS["icews14"].files, downloads.blob_id(CONTENT))
    dataset = downloads.Dataset(f"http://127.0.0.1:{server.server_port}", files)
    monkeypatch.setitem(downloads.DATASETS, "icews14", dataset)
    monkeypatch.setenv("QUATKG_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_blob_ids_are_gits():
    assert downloads.blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_a_config_downloads_once_and_replaces_a_damaged_file(server, tmp_path):
    run = quatkg.train(quatkg.load_config("icews14", {"model.dim": 8, "train.epochs": 1}))
    assert run.graph.entities == ["a", "b", "c"]
    assert downloads.fetch("icews14") == tmp_path / "icews14" and server.requests == 3
    (tmp_path / "icews14/test.txt").write_text("damaged")
    assert (downloads.fetch("icews14") / "test.txt").read_bytes() == CONTENT
    assert server.requests == 4


@pytest.mark.parametrize(
    ("status", "body"), [(200, CONTENT[:5]), (200, CONTENT.upper()), (404, CONTENT)]
)
def test_a_bad_download_is_not_cached(server, tmp_path, status, body):
    server.status, server.body = status, body
    with pytest.raises(quatkg.QuatkgError, match="Could not download"):
        downloads.fetch("icews14")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_no_network_gives_the_address_and_what_to_do(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(
        quatkg.QuatkgError, match=r"(?s)127.0.0.1:\d+/train.txt.*icews14.*data.path"
    ):
        downloads.fetch("icews14")
