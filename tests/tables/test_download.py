import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from urbanshift_jax.errors import InputError
from urbanshift_jax.tables import Column, download_yjmob100k

NAME, CONTENT = "yjmob100k-dataset2.csv.gz", gzip.compress(b"uid,d,t,x,y\n5,0,0,1,200\n")
HASHES = {NAME: hashlib.sha256(CONTENT).hexdigest()}


@pytest.fixture
def agents():
    return []


@pytest.fixture
def url(save, monkeypatch, agents):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            agents.append(self.headers["User-Agent"])
            super().do_GET()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(Handler, directory=save(CONTENT, f"served/{NAME}").parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_request_names_the_project(url, agents, tmp_path):
    download_yjmob100k(tmp_path / "data", url, HASHES)
    assert [agent.split("/")[0] for agent in agents] == ["urbanshift-jax"]


def test_a_file_is_fetched_once(url, tmp_path, load):
    (path,) = download_yjmob100k(tmp_path / "data", url, HASHES)
    assert load(path, [Column("person", "id")])["person"].tolist() == ["5"]
    (tmp_path / "served" / NAME).unlink()
    assert download_yjmob100k(tmp_path / "data", url, HASHES) == [path]


@pytest.mark.parametrize(("hashes", "message"), [({NAME: "0" * 64}, "checksum"), ({"absent.csv": "0" * 64}, "404")])
def test_a_bad_download_is_not_kept(url, tmp_path, hashes, message):
    with pytest.raises(InputError, match=message):
        download_yjmob100k(tmp_path / "data", url, hashes)
    assert not list((tmp_path / "data").iterdir())


def test_another_file_of_that_name_is_left_alone(url, save):
    mine = save("mine", f"data/{NAME}")
    with pytest.raises(InputError, match="not the published file"):
        download_yjmob100k(mine.parent, url, HASHES)
    assert mine.read_text() == "mine"
