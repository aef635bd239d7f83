import numpy as np
import pytest
import torch
from torch.nn import functional as F

from supgan_arch.pam_srgan_arch import PAMSRGANGenerator
from supgan_arch.retinaface_arch import RetinaFaceDetector
from supgan_data.errors import UserError
from supgan_model.faces import restorer
from supgan_model.faces.alignment import TEMPLATE
from supgan_model.faces.detector import Face, FaceDetector
from supgan_model.faces.restorer import FaceRestorer

LIFT = 0.2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A face model that is bicubic enlargement plus LIFT, and a detector."""
    folder = tmp_path_factory.mktemp("models")
    arch = {"num_feat": 4, "num_block": 2}
    net = PAMSRGANGenerator(**arch)
    torch.nn.init.zeros_(net.detail.weight)
    torch.nn.init.constant_(net.detail.bias, 10 * LIFT)
    content = {"params": net.state_dict(), "arch": {"type": "PAMSRGANGenerator", **arch}, "format_version": 1}
    torch.save(content, folder / "face.pth")
    torch.save(RetinaFaceDetector().state_dict(), folder / "detector.pth")
    return folder / "face.pth", folder / "detector.pth"


def see_faces(monkeypatch, *frames):
    """Each (left, top, side) is the frame of a face, tilted by 10°."""
    turn = np.array([[0.985, 0.174], [-0.174, 0.985]])
    faces = [Face(np.zeros(4), ((TEMPLATE - 0.5) @ turn + 0.5) * side + (x, y), 1.0) for x, y, side in frames]
    monkeypatch.setattr(FaceDetector, "detect", lambda self, images: [faces])


def bicubic(image, **how):
    return F.interpolate(torch.tensor(image).permute(2, 0, 1)[None], mode="bicubic", **how)[0].permute(1, 2, 0).numpy()


def texture(height, width, grain=1):
    noise = np.random.default_rng(0).uniform(0.3, 0.5, (height // grain, width // grain, 3)).astype(np.float32)
    return bicubic(noise, size=(height, width))


@pytest.mark.parametrize("strength", [0, 0.5, 1])
def test_each_face_is_blended_in_place_with_no_edge(files, monkeypatch, strength):
    see_faces(monkeypatch, (10, 12, 40), (70, -15, 50), (500, 500, 20))
    original = texture(70, 100)
    enlarged = bicubic(original, scale_factor=4)
    change = FaceRestorer(*files, "cpu", strength).restore(original, enlarged.copy()) - enlarged
    assert change[112:152, 100:140] == pytest.approx(strength * LIFT, abs=1e-4)
    assert change[20:60, 370:400] == pytest.approx(strength * LIFT, abs=1e-4)
    assert not change[220:].any() and not change[:, 200:280].any()
    assert max(np.abs(np.diff(change, axis=axis)).max() for axis in (0, 1)) <= LIFT / 10


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_the_face_model_sees_a_turned_face_upright(files, monkeypatch, turns):
    upright, landmarks = texture(60, 60), TEMPLATE * 40 + 10
    for _ in range(turns):
        landmarks = np.stack((landmarks[:, 1], 60 - landmarks[:, 0]), 1)
    monkeypatch.setattr(FaceDetector, "detect", lambda self, images: [[Face(np.zeros(4), landmarks, 1.0)]])
    restorer = FaceRestorer(*files, "cpu")

    def white_above_black(face):
        result = np.zeros((4 * face.shape[0], 4 * face.shape[1], 3), np.float32)
        result[: len(result) // 2] = 1
        return result

    monkeypatch.setattr(restorer, "_run", white_above_black)
    result = np.rot90(restorer.restore(np.rot90(upright, turns), np.full((240, 240, 3), 0.5, np.float32)), -turns)
    assert (result[100, 120, 0], result[150, 120, 0]) == pytest.approx((1, 0))


@pytest.mark.parametrize("scale", [2, 2.5, 6])
def test_the_output_may_have_another_scale_than_the_face_model(files, monkeypatch, scale):
    see_faces(monkeypatch, (10, 10, 40))
    original = texture(60, 60, grain=4)
    enlarged = bicubic(original, scale_factor=scale)
    restorer = FaceRestorer(*files, "cpu", 1)
    change = restorer.restore(original, enlarged.copy()) - enlarged
    assert restorer.restored == 1
    middle = slice(int(24 * scale), int(36 * scale))
    assert change[middle, middle] == pytest.approx(LIFT, abs=0.006)


class GFPGAN(torch.nn.Module):
    """Stands in for the real one, with its signature, size and range."""

    def forward(self, x, return_rgb=True, randomize_noise=True):
        assert x.shape == (1, 3, 512, 512) and x.mean() < 0 and not randomize_noise
        return x + 2 * LIFT, []


@pytest.mark.parametrize(("side", "grain"), [(100, 4), (1000, 1)])
def test_aligned_models_put_the_face_back_and_lose_no_detail(files, monkeypatch, side, grain):
    generator = torch.nn.Module()
    generator.net, generator.purpose, generator.channels, generator.output_channels = GFPGAN(), "FaceSR", 3, 3
    monkeypatch.setattr(restorer, "load_generator", lambda path: generator)
    see_faces(monkeypatch, (0, 0, side))
    original = texture(side, side, grain)
    enlarged = bicubic(original, scale_factor=2)
    change = FaceRestorer(*files, "cpu", 1).restore(original, enlarged.copy()) - enlarged
    middle = slice(side * 3 // 4, side * 5 // 4)
    assert np.abs(change[middle, middle] - LIFT).mean() < 0.005  # the texture is about 0.05
    assert not change[: side // 10].any()


def test_strength_outside_the_range_is_refused(files):
    with pytest.raises(UserError, match="from 0 to 1"):
        FaceRestorer(*files, "cpu", 50)
