"""What `supgan prepare` leaves out, its ready-made pairs, and its flags."""

import re
from importlib.resources import files
from pathlib import Path

import supgan_compat  # noqa: F401

import cv2
import numpy as np
import pytest
from basicsr.data.paired_image_dataset import PairedImageDataset
from PIL import Image
from support.clips import clip, frame_of
from support.datasets import dataset

from supgan.cli import main
from supgan_data.listing.folders import survey
from supgan_data.listing.sources import list_pairs
from supgan_data.pictures.rgb import read_rgb, write_rgb

WHOLE = ("--size", "256", "--scales", "1")


def photo(name):
    return read_rgb(files("supgan") / f"samples/photos/{name}.jpg")[-256:, 100:356]


def noisy(pixels, sigma):
    return (pixels + np.random.default_rng(0).normal(0, sigma, pixels.shape)).round().clip(0, 255).astype(np.uint8)


def counts(output):
    return {kind: int(count) for count, kind in re.findall(r"(\d+) (flat|blurred|badly|duplicate)", output)}


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_poor_tiles_are_left_out_counted_and_shown(capsys):
    for name in ("canyon", "dogs", "stream"):
        write_rgb(f"in/{name}.png", photo(name))
    subject = cv2.GaussianBlur(photo("fig"), (0, 0), 5)
    subject[80:176, 80:176] = photo("stream")[:96, :96]
    write_rgb("in/sharp-subject.png", subject)
    Image.fromarray(photo("mountains")).save("in/good-jpeg.jpg", quality=92)

    write_rgb("in/x-sky.png", noisy(np.linspace((90, 140, 220), (150, 180, 240), 256)[:, None].repeat(256, 1), 2))
    write_rgb("in/x-soft.png", noisy(cv2.GaussianBlur(photo("stream")[::-1], (0, 0), 1.5), 1.5))
    write_rgb("in/x-very-soft.png", cv2.GaussianBlur(photo("dogs")[::-1], (0, 0), 6))
    Image.fromarray(photo("canyon")[::-1]).save("in/x-blocks.jpg", quality=25)
    write_rgb("in/x-blocks-hidden.png", np.roll(read_rgb("in/x-blocks.jpg"), (3, 5), (0, 1)))
    Image.fromarray(photo("dogs")).save("in/x-saved-again.jpg", quality=95)
    write_rgb("in/x-brighter.png", cv2.add(photo("stream"), (4, 4, 4, 0)))

    assert main(["prepare", "in", "out", *WHOLE]) == 0
    assert counts(capsys.readouterr().out) == {"flat": 1, "blurred": 2, "badly": 2, "duplicate": 2}
    kept = ["canyon", "dogs", "good-jpeg", "sharp-subject", "stream"]
    assert [name.split("_")[1] for name in survey("out").files] == kept  # and the sheet is never trained on
    assert len(Path("out/meta_info.txt").read_text().splitlines()) == 5
    sky = cv2.resize(read_rgb("in/x-sky.png"), (128, 128), interpolation=cv2.INTER_AREA)
    assert np.array_equal(read_rgb("out/supgan_left_out.png")[32:160, 8:136], sky)

    assert main(["prepare", "in", "all", *WHOLE, "--keep-all"]) == 0
    assert len(list(Path("all").glob("*.png"))) == 12 and not counts(capsys.readouterr().out)


def test_reducing_a_compressed_photo_makes_it_usable():
    Image.open(files("supgan") / "samples/photos/dogs.jpg").crop((100, 100, 356, 356)).save("a.jpg", quality=40)
    assert main(["prepare", "a.jpg", "whole", "--size", "128", "--scales", "1"]) == 1
    assert main(["prepare", "a.jpg", "half", "--size", "128", "--scales", "1/2"]) == 0


def test_leaving_out_everything_is_an_error_that_names_the_way_out(capsys):
    write_rgb("in/a.png", np.zeros((256, 256, 3), np.uint8))
    Path("in/a.nef").touch()
    assert main(["prepare", "in", "out", *WHOLE]) == 1 and not Path("out").exists()
    assert re.search(r"1 \.nef.*1 flat.*--keep-all", capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize("lmdb", ["", ".lmdb"])
def test_ready_made_pairs_are_cut_alike(lmdb, capsys):
    for name, source, shift in (("0801", "canyon", 0), ("0802", "stream", 0), ("0803", "stream", 1)):
        small = photo(source)[:41, :50]
        write_rgb(f"hr/{name}.png", np.pad(small.repeat(3, 0).repeat(3, 1), ((0, 2), (0, 1), (0, 0))))
        write_rgb(f"lr/{name}x3.png", small ^ shift)  # the same photo under another degradation is no duplicate
    write_rgb("hr/0804.png", photo("dogs"))
    write_rgb("lr/0804x3.png", photo("dogs")[::2, ::2])
    command = ["prepare", "hr", "out", "--lq", "lr", *(["--lmdb"] if lmdb else [])]
    assert main([*command, "--size", "64"]) == 1 and "multiple of 3" in capsys.readouterr().err
    assert main([*command, "--size", "90"]) == 0
    output = capsys.readouterr()
    assert "12 sub-images with ×3 inputs" in output.out and "0804.png: its input is not 1/3" in output.err

    roots = {"dataroot_gt": f"out/gt{lmdb}", "dataroot_lq": f"out/lq{lmdb}"}
    for gt, lq in list_pairs(*([root] for root in roots.values())):
        assert np.array_equal(gt.read() // 2, lq.read().repeat(3, 0).repeat(3, 1) // 2)
    assert len(dataset(roots["dataroot_gt"], **roots, scale=3, gt_size=30)) == 12
    stock = PairedImageDataset(roots | {"io_backend": {"type": "lmdb" if lmdb else "disk"}, "phase": "val", "scale": 3})
    assert len(stock) == 12


@pytest.mark.parametrize(
    "flags",
    [
        *("--scale 2", "--degradation bsrgan", "--four-patch", "--seed 0", "--video-codecs", "--lq lr --scales 1"),
        *("--pairs --size 64", "--pairs --stride 8", "--pairs --scales 1", "--pairs --keep-all", "--pairs --lmdb"),
        *("--pairs --lq lr", "--pairs --degradation bicubic --seed 1"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(flags, capsys):
    assert main(["prepare", "in", "out", *flags.split()]) == 1
    assert f"--{flags.rpartition('--')[2].split()[0]} would have no effect" in capsys.readouterr().err


def test_every_degradation_makes_pairs_and_a_wrong_name_lists_them(capsys):
    write_rgb("in/a.png", photo("dogs")[:64, :64])
    assert main(["prepare", "in", "out", "--pairs", "--degradation", "jpeg"]) == 1
    names = re.findall(r"\w+", capsys.readouterr().err.partition("choose")[2])
    assert "everyday" in names
    for name in names:
        assert main(["prepare", "in", name, "--pairs", "--degradation", name, "--scale", "2"]) == 0
    assert len({read_rgb(f"{name}/lq/a.png").tobytes() for name in names}) == len(names)


def test_videos_give_their_distinct_frames_and_codecs_damage_the_inputs(capsys):

    first, second = photo("stream")[:128, :128], photo("stream")[128:, 128:]
    write_rgb("in/clip.png", photo("dogs"))
    Path("in/cut.mp4").write_bytes(b"no video")
    frames = [frame_of(pixels / 255) for pixels in (first, second, first)]
    clip(Path("in/clip.mkv"), frames, [0, 1000, 2000], codec="ffv1", pix_fmt="yuv444p")
    assert main(["prepare", "in/clip.mkv", "tiles", "--size", "128"]) == 0 and len(survey("tiles").files) == 2
    for target, flags in {"plain": [], "coded": ["--video-codecs"]}.items():
        assert main(["prepare", "in", target, "--pairs", "--degradation", "bicubic", *flags]) == 0
    assert "Skipped in/cut.mp4" in capsys.readouterr().err.replace("\\", "/")
    assert survey("coded/gt").files == ["clip.mkv_00000000.png", "clip.mkv_00001000.png", "clip.png"]
    assert np.abs(read_rgb("coded/gt/clip.mkv_00001000.png") - second.astype(int)).max() <= 2
    plain, coded = (read_rgb(f"{target}/lq/clip.png").astype(int) for target in ("plain", "coded"))
    assert 1 < np.abs(coded - plain).mean() < 15


def test_earlier_results_are_never_taken_for_photos(run, capsys):
    flags = ["--size", "32", "--scales", "1", "--keep-all"]
    assert main(["prepare", "photos", "photos/first", *flags]) == main(["prepare", "photos", "second", *flags]) == 0
    assert len(list(run.root.glob("second/*.png"))) == len(list(run.root.glob("photos/first/*.png"))) > 0
    assert main(["prepare", "photos", "pairs", "--pairs"]) == 0
    assert main(["prepare", "pairs", "third", *flags]) == 1 and "holds pairs" in capsys.readouterr().err
    assert main(["upscale", "val/dogs.png", "-o", "pairs/gt/large.png"]) == 0
    assert run("datasets:train:dataroot_gt=pairs", "gt_size=16", "train:total_iter=1") == 0
    assert "5 training pictures" in run.log


def test_an_lmdb_beside_loose_photos_is_trained_on_too(run, capsys):
    assert main(["prepare", "val", "photos/more.lmdb", "--size", "32", "--scales", "1", "--keep-all"]) == 0
    assert run("train:total_iter=1") == 0 and "7 training pictures" in run.log
    assert main(["score", "photos/more.lmdb"]) == 1 and "is an LMDB" in capsys.readouterr().err
