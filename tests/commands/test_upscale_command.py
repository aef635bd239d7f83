import json
import os
import shutil
import subprocess
import sys
import threading
import warnings

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, ImageSequence
from support.networks import nearest_network, random_network, saved

from supgan import Upscaler
from supgan.cli import main
from supgan.upscale import batch
from supgan.upscale.sharing import Share
from supgan_data.listing.folders import find_files
from supgan_data.pictures.formats import FORMATS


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
    return {name: Image.open(folder / name).convert("L").getpixel((-1, -1)) for name in find_files(folder)}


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
    paint(tmp_path / "in", b_png=20)
    assert upscale("in", "-o", "in/big") == 0
    assert greys_in(tmp_path / "in" / "big") == {"a.png": 10, "b.png": 20}
    assert "1 written to in/big, 1 already there" in capsys.readouterr().out
    shutil.copytree("in", "copy", copy_function=shutil.copyfile)
    assert upscale("copy", "-o", "copy/big") == 0
    assert "0 written to copy/big, 2 already there" in capsys.readouterr().out
    assert upscale("in", "-o", "in/big", "--overwrite") == 0
    assert capsys.readouterr().out == "2 written to in/big.\n"


def test_a_changed_input_is_redone_and_its_earlier_result_is_put_aside(upscale, tmp_path, capsys):
    paint(tmp_path / "in", a_bmp=10)
    before = os.stat("in/a.bmp")
    for grey in (10, 11, 12):
        paint(tmp_path / "in", a_bmp=grey)
        os.utime("in/a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))  # the size is the same too
        assert upscale("in", "-o", "out") == 0
        assert greys_in(tmp_path / "out") == {"a.bmp": grey}
    assert greys_in(tmp_path / "out/.supgan/replaced") == {"a.bmp": 10, "a (2).bmp": 11}
    assert "It is now out/.supgan/replaced/a.bmp" in capsys.readouterr().err


def test_a_new_input_that_takes_over_a_name_gets_its_own_result(upscale, tmp_path):
    paint(tmp_path / "in", a_jpg=10)
    assert upscale("in", "-o", "out", "--format", "png") == 0
    paint(tmp_path / "in", a_png=200)
    assert upscale("in", "-o", "out", "--format", "png") == 0
    assert greys_in(tmp_path / "out") == {"a.jpg.png": 10, "a.png": 200}


def test_namesakes_from_separate_runs_each_keep_a_name(upscale, tmp_path, capsys):
    paint(tmp_path, d1__a_png=10, d2__a_png=20, d3__a_png=30)
    for folder in ("d1", "d2", "d3", "d2", "d1"):
        assert upscale(folder, "-o", "out") == 0
    printed = capsys.readouterr()
    assert printed.out.count("1 already there") == 2 and "d2/a.png: goes to out/a (2).png" in printed.err
    paint(tmp_path, d2__a_png=21)
    assert upscale("d2", "-o", "out", "--overwrite") == 0
    assert greys_in(tmp_path / "out") == {"a.png": 10, "a (2).png": 21, "a (3).png": 30}


@pytest.mark.parametrize(
    "words",
    ["--scale 2", "--width 12", "--height 10", "--strength 0.5", "--match-color", "--quality 50", "--tile 3"],
)
def test_other_settings_give_a_new_result(upscale, words, tmp_path, capsys):
    paint(tmp_path / "in", a_jpg=10)
    for flags in ("", words, words):
        assert upscale("in", "-o", "out", *flags.split()) == 0
    assert [line[:9] for line in capsys.readouterr().out.splitlines()] == ["1 written", "1 written", "0 written"]


def test_new_weights_in_the_same_file_give_a_new_result_and_comparison(upscale, tmp_path):
    paint(tmp_path / "in", a_png=10)
    for scale in (4, 2):
        assert upscale("in", "-o", "out", "--compare", "--model", saved(nearest_network(scale), tmp_path)) == 0
        assert Image.open("out/a.png").size == (6 * scale, 5 * scale)
        assert Image.open("out/a.png.compare.png").height == 5 * scale + 28
    assert upscale("in", "-o", "out") == 0
    assert find_files("out") == ["a.png"]  # the comparison showed a result that is gone


@pytest.mark.parametrize("name", ["a_png", "b_png", "a_png_compare_png"])
def test_a_file_that_is_not_ours_or_was_retouched_is_kept(upscale, name, tmp_path, capsys):
    paint(tmp_path / "in", b_png=20)
    assert upscale("in", "-o", "out") == 0
    paint(tmp_path / "in", a_png=10)
    paint(tmp_path / "out", **{name: 77})
    name = name.replace("_", ".")
    assert upscale("in", "-o", "out", "--compare", "--scale", "2") == 1
    assert f"out/{name}: exists" in capsys.readouterr().err
    assert greys_in(tmp_path / "out")[name] == 77
    assert upscale("in", "-o", "out", "--compare", "--overwrite") == 0
    assert greys_in(tmp_path / "out")[name] != 77


def test_a_run_stopped_just_after_a_write_knows_that_file_as_its_own(upscale, tmp_path, monkeypatch):
    def write_and_stop(*arguments, write=batch.write_picture):
        write(*arguments)
        raise KeyboardInterrupt

    paint(tmp_path / "in", a_png=10)
    with monkeypatch.context() as patch:
        patch.setattr(batch, "write_picture", write_and_stop)
        assert upscale("in", "-o", "out") == 130
    assert upscale("in", "-o", "out") == 0
    assert greys_in(tmp_path / "out") == {"a.png": 10}


def test_two_runs_at_once_share_a_folder_but_no_name(upscale, tmp_path, capsys, monkeypatch):
    paint(tmp_path, x__a_png=10, x__b_png=20, y__b_png=30, y__c_png=40)
    started, go_on = threading.Event(), threading.Event()

    def wait_once(self, *arguments, enlarge=Upscaler.enlarge_picture):
        if not started.is_set():
            started.set()
            go_on.wait(60)
        return enlarge(self, *arguments)

    monkeypatch.setattr(Upscaler, "enlarge_picture", wait_once)
    first = threading.Thread(target=upscale, args=("x", "-o", "out"))
    first.start()
    started.wait(60)
    statuses = upscale("y", "-o", "out"), upscale("y/c.png", "-o", "out")
    go_on.set()
    first.join()
    assert statuses == (1, 0) and "another run is writing b.png" in capsys.readouterr().err
    assert greys_in(tmp_path / "out") == {"a.png": 10, "b.png": 20, "c.png": 40}


def test_the_output_may_name_the_one_result(upscale, tmp_path, capsys):
    paint(tmp_path, a_bmp=10, b_bmp=20)
    for name, grey in (("a.bmp", 10), ("b.bmp", 20)):
        assert upscale(name, "-o", "new/out.png") == 0
        assert greys_in(tmp_path / "new") == {"out.png": grey} and Image.open("new/out.png").format == "PNG"
    assert greys_in(tmp_path / "new/.supgan/replaced") == {"out.png": 10}
    assert upscale("a.bmp", "-o", "folder.png/") == upscale("a.bmp", "-o", "take.2") == 0
    assert find_files("folder.png") == find_files("take.2") == ["a.bmp"]
    for words, cause in [
        ("a.bmp b.bmp -o both.png", "one file"),
        ("a.bmp -o out.pdf", "not the name of a picture"),
        ("a.bmp -o out.png --format jpg", "--format jpg"),
        ("a.bmp -o a.bmp --overwrite", "never overwritten"),
        ("a.bmp -o b.bmp", "b.bmp: exists"),
    ]:
        assert upscale(*words.split()) == 1
        assert cause in capsys.readouterr().err


def test_files_that_are_passed_over_are_counted_by_kind(upscale, tmp_path, capsys):
    paint(tmp_path / "in", a_png=10)
    for name in ("a.CR2", "b.cr2", "scan.pdf", "README", "Thumbs.db", ".DS_Store"):
        (tmp_path / "in" / name).touch()
    assert upscale("in", "-o", "out") == 0
    assert capsys.readouterr().err == "Passed over: 2 .cr2, 1 without an ending, 1 .pdf.\n"


def test_earlier_results_inside_an_input_folder_are_not_enlarged_again(upscale, tmp_path, capsys):
    paint(tmp_path, p__a_bmp=10)
    assert upscale("p", "-o", "p/large") == 0
    paint(tmp_path, p__large__mine_bmp=20)
    assert upscale("p", "-o", "p/other") == 0 and find_files("p/other") == ["a.bmp", "large/mine.bmp"]
    assert "Passed over: 1 made by an earlier run." in capsys.readouterr().err
    assert upscale("p/large", "-o", "again") == 0 and Image.open("again/a.bmp").size == (96, 80)
    paint(tmp_path, k__a_bmp=10)
    assert [upscale("k", "-o", "k", "--format", "png") for _ in range(2)] == [0, 0]
    assert "0 written to k, 1 already there" in capsys.readouterr().out


def test_choices_that_cannot_apply_are_named(upscale, tmp_path, capsys):
    paint(tmp_path, a_png=10)
    slices = list(np.random.default_rng(0).integers(0, 560, (4, 9, 9), np.uint16))
    cv2.imwritemulti("dim.tif", slices)
    assert upscale("dim.tif", "-o", "dim.png") == 1 and "would be black" in capsys.readouterr().err
    assert upscale("dim.tif", "-o", "large.tif") == 0
    for words, status, cause in [
        ("-o out --quality 30", 0, "--quality is not used"),
        ("-o out.pgm", 1, "PGM is for grey"),
        ("-o a.png/x", 1, "a.png/x: cannot write there"),
    ]:
        assert upscale("a.png", *words.split()) == status and cause in capsys.readouterr().err


def test_a_float_picture_keeps_its_brightness_in_png_and_in_the_comparison(upscale, tmp_path):
    pixels = np.random.default_rng(0).uniform(60, 100, (32, 32)).astype(np.float32)
    pixels[8:24, 8:24] += 100
    cv2.imwrite("a.tif", pixels)
    net = nearest_network()
    net.body[-1].bias.data.view(3, 16)[:, ::2], net.body[-1].bias.data.view(3, 16)[:, 1::2] = 0.2, -0.2  # overshoots
    assert upscale("a.tif", "-o", "b.png", "--compare", "--model", saved(net, tmp_path)) == 0
    shown, sheet = 255 * pixels[:8].mean() / pixels.max(), np.array(Image.open("b.png.compare.png"))[28:56]
    result = cv2.imread("b.png", cv2.IMREAD_UNCHANGED)[:28] / 257
    assert [result.mean(), sheet[:, :128].mean(), sheet[:, 136:].mean()] == pytest.approx([shown] * 3, abs=2)


def test_the_command_leaves_the_warning_filters_alone(upscale, tmp_path):
    paint(tmp_path, a_png=10)
    warnings.resetwarnings()
    assert upscale("a.png", "-o", "out") == 0
    assert not warnings.filters


def test_torchrun_shares_a_folder_out_and_a_bad_file_stops_no_process(model, tmp_path):
    greys = {f"{index}.png": 10 * index for index in range(5)}
    paint(tmp_path / "in", **{name.replace(".", "_"): grey for name, grey in greys.items()})
    (tmp_path / "in" / "bad.png").write_bytes(bytes(10_000))  # the largest, so all that one process gets
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    words = ["--nproc-per-node", "2", "-m", "supgan", "upscale", "in", "-o", "out", "--model", model, "--device", "cpu"]
    done = subprocess.run([*torchrun, *words], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.stdout == "5 written to out, 1 failed.\n" and done.returncode == 1
    assert greys_in(tmp_path / "out") == greys


def test_each_process_takes_its_own_gpu_and_an_even_share(tmp_path, monkeypatch):
    monkeypatch.setattr("supgan.upscale.sharing.usable_gpus", lambda: 2)
    share = Share(rank=3, processes=4, local_rank=1)
    assert [share.device(name) for name in (None, "cuda", "cuda:0", "cpu")] == ["cuda:1", "cuda:1", "cuda:0", "cpu"]
    jobs = [batch.Job(tmp_path / str(size), tmp_path / "out") for size in (10, 20, 30, 60)]
    for job in jobs:
        job.source.write_bytes(bytes(int(job.source.name)))
    assert [Share(rank, 2).jobs(jobs) for rank in (0, 1)] == [jobs[3:], jobs[:3]]


def test_flags_for_size_and_look_reach_the_result(upscale, tmp_path):
    pixels = np.random.default_rng(0).integers(60, 200, (10, 20, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    model = saved(random_network("compact"), tmp_path)

    def result(*words):
        assert upscale("a.png", "-o", "out.png", "--model", model, *words) == 0
        return np.array(Image.open("out.png"), float)

    assert result("--width", 50).shape == result("--width", 50, "--height", 40).shape == (25, 50, 3)
    assert result("--height", 15).shape == result("--scale", 1.5).shape == (15, 30, 3)
    full, bicubic = result(), cv2.resize(pixels, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)
    assert np.abs(full - bicubic).mean() > 10
    assert np.abs(result("--strength", 0.25) - (0.25 * full + 0.75 * bicubic)).max() < 1.5
    assert np.abs(result("--tile", 6, "--precision", "float32") - full).max() <= 1
    drifts = [np.abs(image.mean((0, 1)) - pixels.mean((0, 1))).max() for image in (full, result("--match-color"))]
    assert drifts[1] < drifts[0] / 2
    sizes = []
    for quality in (20, 90):
        assert upscale("a.png", "-o", "out.jpg", "--quality", quality) == 0
        sizes.append(os.path.getsize("out.jpg"))
    assert sizes[0] < sizes[1] / 1.5


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_can_be_asked_for(upscale, format, tmp_path):
    paint(tmp_path, a_png=100)
    suffix = FORMATS[format].suffixes[0]
    assert upscale("a.png", "-o", "out", "--format", suffix[1:].upper()) == 0
    assert batch.read_picture(f"out/a{suffix}").format == format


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
        (("in", "--strength", "2"), "strength"),
        (("in", "--width", "0"), "width"),
        (("in", "--width", "9", "--scale", "2"), "not both"),
        (("in", "--format", "pdf"), "--format pdf is not known"),
        (("in", "--face-strength", "0.5"), "face model"),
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
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]


def test_a_failed_write_is_reported_and_leaves_nothing(upscale, tmp_path, capsys, monkeypatch):
    def fill_disk(path, picture):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    paint(tmp_path / "in", a_png=10)
    monkeypatch.setattr("supgan_data.pictures.codecs.png.write_still", fill_disk)
    assert upscale("in", "-o", "out") == 1
    assert "a.png: cannot write: No space" in capsys.readouterr().err
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file()]


def test_a_conversion_scales_values(upscale, tmp_path):
    cv2.imwrite("deep.png", np.full((5, 6), 257 * 100, np.uint16))
    cv2.imwrite("float.tif", np.full((5, 6), 0.2, np.float32))
    assert upscale("deep.png", "float.tif", "-o", "out", "--format", "jpg") == 0
    assert greys_in(tmp_path / "out") == {"deep.jpg": 100, "float.jpg": 51}


def test_a_comparison_can_be_added_to_finished_results(upscale, tmp_path, monkeypatch):
    paint(tmp_path / "in", a_png=10)
    assert upscale("in", "-o", "out") == 0
    monkeypatch.setattr(Upscaler, "enlarge_picture", lambda *_: pytest.fail("the network ran"))
    assert upscale("in", "-o", "out", "--compare") == 0
    sheet = np.array(Image.open(tmp_path / "out" / "a.png.compare.png"))
    assert sheet[-1, [0, sheet.shape[1] // 2 + 10], 0].tolist() == [10, 10]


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
    assert set(find_files(tmp_path / "out")) == set(pictures)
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


def test_a_tilde_that_the_shell_left_means_the_home_folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "home" / "a.png")
    assert main(["upscale", "~/a.png", "--output=~/large", "--model", str(model)]) == 0
    assert (tmp_path / "home" / "large" / "a.png").is_file()
    assert not (tmp_path / "~").exists()
