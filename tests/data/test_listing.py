import os

import lmdb
import pytest

from supgan.datasets.photos import originals
from supgan_data.errors import UserError
from supgan_data.listing.celeba_lists import read_boxes
from supgan_data.listing.folders import PREPARED, find_files, is_input, survey
from supgan_data.listing.sources import list_pairs, list_root


def touch(folder, *names):
    folder.mkdir()
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return str(folder)


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_in_a_circle_and_pipes_are_passed_over(tmp_path):
    touch(tmp_path / "sub", "a.png", "notes.pdf", "Thumbs.db")
    for link, target in {"self.png": "self.png", "x": "y", "y": "x", "up": ".", "lost.png": "gone.png"}.items():
        (tmp_path / link).symlink_to(target)
    os.mkfifo(tmp_path / "pipe.png")
    assert find_files(tmp_path) == ["lost.png", "sub/a.png", "sub/notes.pdf"]


@pytest.mark.parametrize(("gt", "lq"), [("{}.png", "{}x4.png"), ("{}_HR.png", "{}_LR.JPG"), ("im{}.png", "IM{}.png")])
def test_training_pairs_by_the_same_names_as_validation(tmp_path, gt, lq):
    numbers = ("0801", "0802")
    truths, inputs = touch(tmp_path / "gt", *map(gt.format, numbers)), touch(tmp_path / "lq", *map(lq.format, numbers))
    pairs = [(truth.name, input.name) for truth, input in list_pairs([truths], [inputs])]
    assert pairs == [(gt.format(number), lq.format(number)) for number in numbers]
    (tmp_path / "lq" / lq.format("0802")).rename(tmp_path / "lq" / lq.format("0803"))
    with pytest.raises(UserError, match=f"{gt.format('0802')}: has no single input"):
        list_pairs([truths], [inputs])


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.98])
@pytest.mark.parametrize("filled", [False, True], ids=["short", "zeros"])
def test_a_half_copied_lmdb_gets_a_message(tmp_path, share, filled):
    with lmdb.open(str(tmp_path)) as database, database.begin(write=True) as transaction:
        for key in range(50):
            transaction.put(b"%03d" % key * 60, b"picture" * 700)
    data = (tmp_path / "data.mdb").read_bytes()
    (tmp_path / "data.mdb").write_bytes(data[: int(share * len(data))].ljust(len(data) * filled, b"\0"))
    with pytest.raises(UserError, match="Copy it again"):
        list_root(str(tmp_path))


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("a.jpg 12.345 20 30 40", (12.345, 20, 30, 40)),
        ("a.jpg,1.622,20.000,30.125,40.500", (1.622, 20, 30.125, 40.5)),
        ("a.jpg;1,622;20,5;30;40", (1.622, 20.5, 30, 40)),
        ("a.jpg 1.2e+01 20 30 40", (12, 20, 30, 40)),
    ],
)
def test_boxes_may_have_decimals(tmp_path, text, box):
    (tmp_path / "boxes.txt").write_text(text)
    assert read_boxes(tmp_path / "boxes.txt") == {"a.jpg": [box]}


@pytest.mark.parametrize("cell", ["1.622", "1,622"])
def test_what_may_be_thousands_is_not_guessed(tmp_path, cell):
    (tmp_path / "boxes.csv").write_text(f"a.jpg;5;20;30;40\nb.jpg;{cell};20;30;40")
    with pytest.raises(UserError, match=f"line 2: {cell} could be 1622"):
        read_boxes(tmp_path / "boxes.csv")


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_folder_keeps_its_own_name_beside_a_link_to_it(tmp_path):
    touch(tmp_path / "real", "a.png")
    (tmp_path / "alias").symlink_to("real")
    assert find_files(tmp_path) == ["real/a.png"]


def test_typescript_and_our_sheets_are_no_inputs(tmp_path):
    root = touch(tmp_path / "in", "a.png", "contact_sheet.jpg", "my_contact_sheet.jpg", "meta_info.txt")
    (tmp_path / "in/app.ts").write_text("Graph.draw();")
    (tmp_path / "in/film.ts").write_bytes(b"G@\0\x10".ljust(188, b"\xff"))
    assert survey(root, is_input) == (["a.png", "film.ts", "my_contact_sheet.jpg"], {".ts": 1, "contact_sheet.jpg": 1})


def test_prepared_inputs_in_an_lmdb_are_no_ground_truth(tmp_path):
    root = touch(tmp_path / "pairs", PREPARED)
    for name in ("gt.lmdb", "lq.lmdb"):
        with lmdb.open(os.path.join(root, name)) as database, database.begin(write=True) as transaction:
            transaction.put(b"a", b"picture")
    assert [os.path.basename(entry.root) for entry in list_root(root)] == ["gt.lmdb"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a.jpg,5,20,30,40\nTotal,5,20,30,40", "line 2: Total is no file name"), ("a.jpg .5 .5 .2 .3", "in pixels")],
)
def test_totals_and_shares_are_no_boxes(tmp_path, text, cause):
    (tmp_path / "boxes.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_boxes(tmp_path / "boxes.csv")


def test_a_runs_own_pictures_are_no_photos(tmp_path):
    made = ("results/a_preview.png", "results/a/test_a_1.log", "results/a/visualization/set/b.png")
    root = touch(tmp_path / "project", "my_preview.png", "visualization/chart.png", *made)
    assert survey(root).files == originals(root, is_input)[1] == ["my_preview.png", "visualization/chart.png"]
