"""Published models by name, against a server on loopback."""

import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from support.networks import nearest_network, saved
from support.runs import CHECKOUT

from supgan import Upscaler, UserError
from supgan.cli import main
from supgan_model.networks.catalogue import MODELS
from supgan_model.networks.download import find_weights


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The file that `realesrgan` now names. The server's requests are counted in its `.log`."""
    (site := tmp_path / "site").mkdir()
    file = saved(nearest_network(), site)

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            with (site / "net.log").open("a") as log:
                log.write(f"{self.path}\n")

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/net.pth"
    row = MODELS["realesrgan"]._replace(address=address, sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    monkeypatch.setitem(MODELS, "realesrgan", row)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield file
    server.shutdown()
    server.server_close()


def test_a_name_is_fetched_once_and_then_listed_as_here(published, capsys):
    picture = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
    for name in ("realesrgan", "RealESRGAN"):
        assert np.array_equal(Upscaler(name, device="cpu")(picture), picture.repeat(4, 0).repeat(4, 1))
    assert published.with_suffix(".log").read_text() == "/net.pth\n"
    assert main(["models"]) == 0
    listing = capsys.readouterr().out
    assert re.search(r"realesrgan +Photos, ×4 +67 MB +yes +BSD-3", listing) and re.search(r"bsrgan .* no ", listing)


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_text("<html>Log in</html>")])
def test_a_failed_download_says_which_file_to_put_where(published, tmp_path, spoil):
    spoil(published)
    with pytest.raises(UserError) as error:
        find_weights("realesrgan")
    wanted = tmp_path / "cache/hub/checkpoints/net.pth"
    assert f"Fetch {MODELS['realesrgan'].address} and save it as {wanted}" in str(error.value)
    assert not list(wanted.parent.iterdir())


def test_a_mistyped_name_gets_the_right_one():
    with pytest.raises(UserError, match=r"Did you mean realesrgan\?"):
        find_weights("real-esrgan")
    with pytest.raises(UserError, match=r"models/mine: no such file\."):
        find_weights("models/mine")


def test_training_starts_from_a_name(published, run):
    assert run("network_g=~", "path:pretrain_network_g=realesrgan", "train:total_iter=1") == 0
    assert run.network()["params"]["body.0.weight"].shape == (4, 3, 3, 3)


def test_only_the_catalogue_holds_addresses_of_weights():
    holders = [
        path.name
        for path in CHECKOUT.glob("supgan*/**/*.py")
        if re.search(r"releases/download|huggingface\.co", path.read_text())
    ]
    assert holders == ["catalogue.py"]
