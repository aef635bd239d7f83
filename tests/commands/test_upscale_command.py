import json
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence
from support.networks import nearest_network, saved

from supgan import Upscaler
from supgan.cli import main


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(nearest_network(), tmp_path_factory.mktemp("nearest"))


@pytest.fixture
def upscale(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: main(["upscale", "--model", str(model), "--device", "cpu", *map(str, words)])


def paint(folder, **greys):
    """Flat pictures; `__` in a name stands for a slash and `_` for a dot."""
    for name, grey in greys.items():
        path = folder / name.replace("__", "/").replace("_", ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (6, 5), (grey,) * 3).save(path)


def greys_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): Image.open(path).convert("L").getpixel((23, 19)) for path in files}


def test_a_folder_is_mirrored_and_a_damaged_file_does_not_stop_it(upscale, tmp_path, capsys):
    paint(tmp_path / "in", a_png=10, b_JPG=20, trip__day__a_png=30)
    (tmp_path / "in" / "aa.png").write_bytes((tmp_path / "in" / "a.png").read_bytes()[:50])
    (tmp_path / "in" / "gone.jpg").symlink_to("nowhere")
    (tmp_path / "in" / "notes.txt").write_text("clutter")
    assert upscale("in", "-o", "out") == 1
    assert greys_in(tmp_path / "out") == {"a.png": 10, "b.JPG": 20, "trip/day/a.png": 30}
    assert Image.open(tmp_path / "out" / "b.JPG").format == "JPEG"
    printed = capsys.readouterr()
    assert "aa.png: damaged" in printed.err and "gone.jpg: cannot read" in printed.err
    assert printed.out == "3 written to out, 2 failed.\n"


def test_a_rerun_skips_finished_files_unless_told_otherwise(upscale, tmp_path, capsys):
    paint(tmp_path / "in", a_png=10)
    assert upscale("in", "-o", "in/big") == 0
    paint(tmp_path / "in", a_png=11, b_png=20)
    assert upscale("in", "-o", "in/big") == 0
    assert greys_in(tmp_path / "in" / "big") == {"a.png": 10, "b.png": 20}
    assert "1 already there" in capsys.readouterr().out
    assert upscale("in", "-o", "in/big", "--overwrite") == 0
    assert greys_in(tmp_path / "in" / "big") == {"a.png": 11, "b.png": 20}


@pytest.mark.parametrize(
    "words", [("in", "-o", "in"), ("in/a.png", "-o", "link"), ("in", "-o", "in", "--format", "png")]
)
def test_an_input_is_never_overwritten(upscale, words, tmp_path, capsys):
    paint(tmp_path / "in", a_png=10, b_bmp=20)
    (tmp_path / "link").symlink_to("in")
    before = {path: path.read_bytes() for path in (tmp_path / "in").iterdir()}
    assert upscale(*words, "--overwrite") == 1
    assert "never overwritten" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in (tmp_path / "in").iterdir()} == before


def test_two_inputs_never_share_an_output(upscale, tmp_path):
    paint(tmp_path, x__a_png=10, x__a_bmp=20, x__b_tif=30, y__a_png=40, y__c_png=50)
    assert upscale("x", "-o", "1", "--format", "PNG") == 0
    assert greys_in(tmp_path / "1") == {"a.png": 10, "a.bmp.png": 20, "b.png": 30}
    assert upscale("x/a.png", "y/a.png", "y/c.png", "./y/c.png", "-o", "2") == 0
    assert greys_in(tmp_path / "2") == {"x/a.png": 10, "y/a.png": 40, "c.png": 50}
    assert upscale("x", "y", "-o", "3") == 0
    assert greys_in(tmp_path / "3") == {"x/a.png": 10, "x/a.bmp": 20, "x/b.tif": 30, "y/a.png": 40, "y/c.png": 50}


def test_names_that_differ_only_in_case_both_get_a_result(upscale, tmp_path):
    paint(tmp_path / "in", a_png=10, A_png=20)
    if len(list((tmp_path / "in").iterdir())) == 1:
        pytest.skip("this file system ignores case")
    assert upscale("in", "-o", "out") == 0
    results = greys_in(tmp_path / "out")
    assert sorted(results.values()) == [10, 20]
    assert len({name.lower() for name in results}) == 2


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("in", "gone.png"), "gone.png: no such file"),
        (("empty",), "holds no pictures"),
        (("in", "--scale", "0"), "scale"),
        (("in", "--scale", "nan"), "scale"),
        (("in", "--tile", "0"), "tile"),
        (("in", "--quality", "101"), "quality"),
        (("in", "--detector", "d.pth"), "face model"),
        (("in", "--model", "gone.pth"), "gone.pth: no such file"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(upscale, words, cause, tmp_path, capsys):
    paint(tmp_path / "in", a_png=10)
    (tmp_path / "empty").mkdir()
    assert upscale(*words, "-o", "out") == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_results_that_cannot_be_stored_are_refused_before_any_work(upscale, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Upscaler, "enlarge_picture", lambda *_: pytest.fail("the network ran"))
    Image.new("1", (4096, 1)).save(tmp_path / "wide.png")
    Image.new("1", (8000, 8000)).save(tmp_path / "huge.png")
    Image.new("L", (4, 4)).save(tmp_path / "film.gif", save_all=True, append_images=[Image.new("L", (4, 4), 99)])
    for name, format, cause in [
        ("wide.png", "webp", "can hold"),
        ("huge.png", "tif", "limit"),
        ("film.gif", "jpg", "2 frames"),
    ]:
        assert upscale(name, "-o", "out", "--format", format) == 1
        assert cause in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


def test_a_failed_write_is_reported_and_leaves_nothing(upscale, tmp_path, capsys, monkeypatch):
    def fill_disk(image, path, *_, **__):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    paint(tmp_path / "in", a_png=10)
    monkeypatch.setattr(Image.Image, "save", fill_disk)
    assert upscale("in", "-o", "out") == 1
    assert "a.png: cannot write: No space" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())


def test_a_conversion_scales_values(upscale, tmp_path):
    cv2.imwrite("deep.png", np.full((5, 6), 257 * 100, np.uint16))
    cv2.imwrite("float.tif", np.full((5, 6), 0.2, np.float32))
    assert upscale("deep.png", "float.tif", "-o", "out", "--format", "jpg") == 0
    assert greys_in(tmp_path / "out") == {"deep.jpg": 100, "float.jpg": 51}


def test_a_comparison_can_be_added_to_finished_results(upscale, tmp_path):
    paint(tmp_path / "in", a_png=10)
    assert upscale("in", "-o", "out") == 0
    paint(tmp_path / "in", a_png=99)
    assert upscale("in", "-o", "out", "--compare") == 0
    sheet = np.array(Image.open(tmp_path / "out" / "a.png.compare.png"))
    assert sheet[-1, [0, sheet.shape[1] // 2 + 10], 0].tolist() == [99, 10]


def test_help_does_not_wait_for_pytorch():
    script = (
        "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules)); import supgan.cli as c; c.main()"
    )
    printed = subprocess.run([sys.executable, "-c", script, "upscale", "--help"], capture_output=True, text=True).stdout
    assert "--match-color" in printed and printed.endswith("False\n")


def shown(path, expected):
    """A file's frames as (H, W, channels) in [0, 1], read without this project's code."""
    channels = expected["channels"]
    if expected["bit_depth"] > 8:
        pixels = np.atleast_3d(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
        assert (pixels.itemsize * 8, pixels.shape[2]) == (expected["bit_depth"], channels)
        return [pixels / (65535 if pixels.dtype == np.uint16 else 1)]
    mode = ("L", "LA", "RGB", "RGBA")[channels - 1]
    frames = ImageSequence.Iterator(Image.open(path))
    return [np.atleast_3d(ImageOps.exif_transpose(frame).convert(mode)) / 255 for frame in frames]


def test_every_real_world_case_as_one_folder(upscale, assets, tmp_path, capsys):
    cases = json.loads((assets / "image_cases.json").read_text(encoding="utf-8"))
    assert len(cases) == 39
    assert upscale(assets / "image_cases", "-o", "out") == 1
    errors = capsys.readouterr().err
    pictures = {name: expected for name, expected in cases.items() if isinstance(expected, dict)}
    assert {path.name for path in (tmp_path / "out").iterdir()} == set(pictures)
    assert {name for name in cases if f"/{name}: " in errors} == {name for name in cases if cases[name] == "refuse"}
    for name, expected in pictures.items():
        source, target = assets / "image_cases" / name, tmp_path / "out" / name
        before, after = shown(source, expected), shown(target, expected)
        assert len(after) == expected.get("frames", 1), name
        lossy = False
        if expected["bit_depth"] == 8:
            original, result = Image.open(source), Image.open(target)
            assert result.format == original.format, name
            assert result.format == "GIF" or len(result.getbands()) == expected["channels"], name
            assert result.info.get("icc_profile") == original.info.get("icc_profile"), name
            assert bool(result.info.get("icc_profile")) == expected.get("icc", False), name
            lossy = result.format == "JPEG" or name == "lossy.webp"
        for small, large in zip(before, after, strict=True):
            assert large.shape == (4 * expected["height"], 4 * expected["width"], expected["channels"]), name
            error = np.abs(large - small.repeat(4, 0).repeat(4, 1))
            if expected["channels"] % 2 == 0:
                assert error[..., -1].mean() < 0.03, name  # alpha is enlarged smoothly
                error = error[..., :-1] * small[..., -1:].repeat(4, 0).repeat(4, 1)
            assert error.mean() < 2.5 / 255 if lossy else error.max() < 1e-6, name
