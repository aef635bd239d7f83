import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from supgan.cli import main
from supgan_arch.retinaface_arch import RetinaFaceDetector, anchors, decode_boxes, encode_boxes
from supgan_data.errors import UserError
from supgan_data.face_box_dataset import FaceBoxDataset
from supgan_data.listing.celeba_lists import read_boxes
from supgan_data.pictures.resize import resize
from supgan_data.pictures.rgb import read_rgb, write_rgb
from supgan_model.faces.alignment import TEMPLATE, alignment, scaling, warp
from supgan_model.faces.detector import Face, FaceDetector, load_detector

PUBLISHED = "weights/detection_mobilenet0.25_Final.pth"


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    path = tmp_path_factory.mktemp("detector") / "untrained.pth"
    torch.save(RetinaFaceDetector().state_dict(), path)
    return path


@pytest.fixture
def squares_are_faces(monkeypatch):
    def detect(image):
        stats = cv2.connectedComponentsWithStats((image.max(2) > 0).astype(np.uint8))[2][1:]
        squares = sorted(stats, key=lambda square: -square[4])
        return [Face(np.array([x, y, x + w, y + h]), TEMPLATE * w + (x, y), 1.0) for x, y, w, h, _ in squares]

    monkeypatch.setattr(FaceDetector, "detect", lambda self, images: [detect(image) for image in images])


def photo(path, *squares):
    image = np.zeros((100, 160, 3), np.uint8)
    for left, side, colour in squares:
        image[10 : 10 + side, left : left + side] = colour
    write_rgb(path, image)


def extract(source, target, detector, *flags):
    return main(["faces", "extract", str(source), str(target), "--detector", str(detector), *flags])


def test_anchors_and_offsets_are_facexlibs():
    from facexlib.detection.retinaface import generate_config
    from facexlib.detection.retinaface_utils import PriorBox, encode

    priors = PriorBox(generate_config("mobile0.25"), (75, 50)).forward() * torch.tensor([50, 75, 50, 75])
    torch.testing.assert_close(anchors(75, 50), priors)
    corners, box = (torch.tensor(row).expand_as(priors) for row in ([10.0, 20, 30, 60], [20.0, 40, 20, 40]))
    offsets = encode_boxes(box, priors)
    torch.testing.assert_close(offsets, encode(corners, priors, [0.1, 0.2]))
    torch.testing.assert_close(decode_boxes(offsets, priors), box)


@given(st.floats(-0.7, 0.7), st.floats(40, 180))
def test_a_crop_puts_the_landmarks_on_the_template(angle, side):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    landmarks = (TEMPLATE - 0.5) @ turn * side + 130
    coordinates = np.dstack(np.meshgrid(*[np.arange(260, dtype=np.float32) + 0.5] * 2))
    crop = warp(coordinates, alignment(landmarks, 64), 64, 64)
    x, y = (TEMPLATE * 64 - 0.5).astype(np.float32).T[:, None]
    assert cv2.remap(crop, x, y, cv2.INTER_LINEAR)[0] == pytest.approx(landmarks, abs=0.15)


def test_a_large_face_is_reduced_without_aliasing():
    stripes = np.tile(np.array([0, 255], np.uint8), (500, 250))
    assert warp(stripes, scaling(0.13, 0.13), 64, 64).std() < 15  # plain sampling leaves about 90


def test_extract_accounts_for_every_picture(tmp_path, untrained, squares_are_faces, capsys):
    source, target = tmp_path / "photos", tmp_path / "out"
    photo(source / "a.png", (10, 64, (255, 0, 0)))
    photo(source / "a.bmp", (10, 64, (0, 255, 0)))
    photo(source / "trip/two, at sea.png", (5, 20, (0, 0, 255)), (60, 80, (9, 9, 9)))
    photo(source / "empty.png")
    (source / "cut.png").write_bytes((source / "a.png").read_bytes()[:60])
    assert extract(source, target, untrained, "--size", "32") == 1
    out, err = capsys.readouterr()
    assert "4 read, 1 unreadable. One face: 2. Several: 1. No face: 1." in out
    assert "cut.png" in err
    crops = target / "crops"
    assert {path.relative_to(crops).as_posix(): read_rgb(path)[16, 16].tolist() for path in crops.rglob("*.*")} == {
        "a.png_1.png": [255, 0, 0],
        "a.bmp_1.png": [0, 255, 0],
        "trip/two, at sea_1.png": [9, 9, 9],
        "trip/two, at sea_2.png": [0, 0, 255],
    }
    assert (target / "no_face.txt").read_text() == "empty.png\n"
    assert read_boxes(target / "boxes.txt")["trip/two, at sea.png"] == [(60, 10, 80, 80), (5, 10, 20, 20)]
    assert read_rgb(target / "contact_sheet.jpg").shape == (256, 256, 3)
    assert extract(source, target, untrained) == 1
    assert "already exists" in capsys.readouterr().err
    assert read_rgb(crops / "a.png_1.png").shape == (32, 32, 3)


@pytest.mark.parametrize("flags", [["--largest"], ["--min-face", "21"]])
def test_small_faces_can_be_left_out(tmp_path, untrained, squares_are_faces, flags):
    photo(tmp_path / "two.png", (5, 20, 255), (60, 80, 9))
    assert extract(tmp_path / "two.png", tmp_path / "out", untrained, *flags) == 0
    assert [read_rgb(path)[64, 64, 0] for path in (tmp_path / "out/crops").iterdir()] == [9]


def test_other_weights_are_refused(tmp_path):
    torch.save({"params": {"weight": torch.ones(1)}}, tmp_path / "other.pth")
    with pytest.raises(UserError, match="not the weights of facexlib's RetinaFace"):
        load_detector(tmp_path / "other.pth")


def test_detections_equal_facexlibs(assets):
    net = load_detector(assets / PUBLISHED)
    image = read_rgb(assets / "portraits/A000014.jpg")
    ((face,),) = FaceDetector(net).detect([image])
    net.phase = "test"
    with torch.no_grad():
        (theirs,) = net.detect_faces(image[..., ::-1])
    assert [*face.box, face.score, *face.landmarks.ravel()] == pytest.approx(theirs, abs=1e-2)


@pytest.mark.parametrize("zoom", [0.125, 3, 7, 12])
def test_one_face_is_found_at_any_size(assets, zoom):
    detector = FaceDetector(load_detector(assets / PUBLISHED))
    images = [read_rgb(path) for path in sorted((assets / "portraits").iterdir())[:176:22]]
    for image, (face,) in zip(images, detector.detect(images), strict=True):
        ((zoomed,),) = detector.detect([resize(image, height=round(275 * zoom), width=round(225 * zoom))])
        assert zoomed.landmarks / zoom == pytest.approx(face.landmarks, abs=12)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_face_on_its_side_gives_the_crop_that_it_gives_upright(assets, turns):
    detector = FaceDetector(load_detector(assets / PUBLISHED))
    upright = read_rgb(assets / "portraits/A000014.jpg")[:225]
    pair = np.hstack((upright, np.rot90(upright, turns)))
    (faces,) = detector.detect([pair])
    first, second = (warp(pair, alignment(face.landmarks, 32), 32, 32).astype(float) for face in faces)
    assert np.abs(first - second)[8:26, 8:24].mean() < 10


def test_a_crowd_on_its_side_is_found(assets):
    heads = [resize(read_rgb(path), height=110, width=90) for path in sorted((assets / "portraits").iterdir())[:30]]
    crowd = np.rot90(np.vstack([np.hstack(heads[row::5]) for row in range(5)])).copy()
    (faces,) = FaceDetector(load_detector(assets / PUBLISHED)).detect([crowd])
    assert 25 <= len(faces) <= 30
    assert all(face.landmarks[0, 0] < face.landmarks[3, 0] for face in faces)  # the eyes are left of the mouth


def test_the_portraits_have_one_face_each(assets, tmp_path):
    assert extract(assets / "portraits", tmp_path, assets / PUBLISHED) == 0
    assert sum(len(boxes) == 1 for boxes in read_boxes(tmp_path / "boxes.txt").values()) >= 0.99 * 879


def test_earlier_crops_are_no_photos_and_nothing_is_left_out_unsaid(tmp_path, untrained, squares_are_faces, capsys):
    photo(tmp_path / "#1.png", (10, 60, 200), (100, 20, 90))
    (tmp_path / "raw.cr2").touch()
    assert extract(tmp_path, tmp_path / "first", untrained) == 0
    assert extract(tmp_path, tmp_path / "second", untrained, "--min-face", "40") == 0
    printed = capsys.readouterr()
    assert (
        len(list(tmp_path.glob("second/crops/*"))) == 1 and "--min-face: 1" in printed.out and "1 .cr2" in printed.err
    )
    assert (
        len(
            FaceBoxDataset(
                {"type": "FaceBoxDataset", "dataroot_gt": str(tmp_path), "box_file": str(tmp_path / "second/boxes.txt")}
            )
        )
        == 1
    )
