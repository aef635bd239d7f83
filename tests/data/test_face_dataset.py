import lmdb
import numpy as np
import pytest
import torch
from basicsr.data import build_dataset
from basicsr.utils.matlab_functions import imresize

from supgan_data.errors import UserError
from supgan_data.listing.celeba_lists import read_boxes, read_partition
from supgan_data.pictures.rgb import write_rgb

PARTS = {"000001.jpg": 0, "000002.jpg": 0, "000003.jpg": 1, "000004.jpg": 2}
TEXT = "".join(f"{name} {part}\n" for name, part in PARTS.items())
CSV = "image_id,partition\r\n" + TEXT.replace(" ", ",")


def pictures(folder):
    """CelebA's size, with white bands where the central square ends."""
    for name in PARTS:
        image = np.full((218, 178, 3), 255, np.uint8)
        image[20:198] = 40 * int(name[5])
        write_rgb(folder / name, image)


def dataset(root, phase, **options):
    return build_dataset({"name": "faces", "type": "FaceDataset", "dataroot_gt": str(root), "phase": phase} | options)


@pytest.mark.parametrize(
    ("images", "listing", "text"),
    [
        ("Img/img_align_celeba", "Eval/list_eval_partition.txt", TEXT),
        ("img_align_celeba/img_align_celeba", "list_eval_partition.csv", CSV),
    ],
    ids=["authors", "kaggle"],
)
@pytest.mark.parametrize("from_top", [True, False])
def test_celeba_is_split_as_it_is_distributed(tmp_path, images, listing, text, from_top):
    pictures(tmp_path / images)
    pictures(tmp_path / "Img/img_celeba")
    (tmp_path / listing).parent.mkdir(exist_ok=True)
    (tmp_path / listing).write_text(text)
    root = tmp_path if from_top else tmp_path / images
    for phase, numbers in {"train": [1, 2], "val": [3], "test": [4]}.items():
        faces = dataset(root, phase)
        samples = [faces[index] for index in range(len(faces))]
        assert [sample["gt_path"] for sample in samples] == [str(tmp_path / images / f"00000{n}.jpg") for n in numbers]
        levels = samples[0]["gt"] * (1 if phase == "train" else 255.0)
        assert levels.shape == (3, 128, 128)
        assert (levels.float() - 40 * numbers[0]).abs().max() < 12


def test_celeba_without_its_partition_file_is_not_tested_on_training_pictures(tmp_path):
    pictures(tmp_path / "img_align_celeba")
    with pytest.raises(UserError, match="found no list_eval_partition"):
        dataset(tmp_path, "test")
    assert len(dataset(tmp_path, "test", partition="all", limit=3)) == 3


def test_an_lmdb_gives_what_its_folder_gives(tmp_path):
    pictures(tmp_path / "crops")
    (tmp_path / "parts.csv").write_text(CSV)
    with lmdb.open(str(tmp_path / "faces.lmdb")) as database, database.begin(write=True) as transaction:
        for path in (tmp_path / "crops").iterdir():
            transaction.put(path.stem.encode(), path.read_bytes())
    sets = [dataset(tmp_path / n, "val", partition_file=str(tmp_path / "parts.csv")) for n in ("crops", "faces.lmdb")]
    assert sets[0].names == sets[1].names == ["000003"]
    assert torch.equal(sets[0][0]["lq"], sets[1][0]["lq"])


def test_a_crop_is_kept_as_it_is_and_reduced_as_matlab_does(tmp_path):
    crop = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    write_rgb(tmp_path / "crops/a_1.png", crop)
    write_rgb(tmp_path / "contact_sheet.jpg", crop)
    faces = dataset(tmp_path, "test", gt_size=32)
    assert faces.names == ["crops/a_1"]
    assert torch.equal(faces[0]["gt"], torch.tensor(crop).permute(2, 0, 1) / 255)
    torch.testing.assert_close(faces[0]["lq"], imresize(faces[0]["gt"], 0.25), atol=0.51 / 255, rtol=0)


@pytest.mark.parametrize(
    "text",
    [
        "2\nimage_id x_1 y_1 width height\na b.jpg    95  71 226 313\nc.jpg 1 2 0 0\n",
        "\ufeffimage_id,x_1,y_1,width,height\r\na b.jpg,95,71,226,313\r\n,,,,\r\nc.jpg,1,2,0,0",
        'Boxes\n\n"image_id";"x_1";"y_1";"width";"height"\n"a b.jpg";95.0;71;226;313\nc.jpg;1;2;0;0\n',
        "width\theight\timage_id\tx_1\ty_1\n226\t313\ta b.jpg\t95\t71\n0\t0\tc.jpg\t1\t2\n",
        ",image_id,x_1,y_1,width,height,note\n0,a b.jpg,95,71,226,313,\n1,c.jpg,1,2,0,0,a hat\n",
        "a b.jpg, 95, 71, 226, 313\n\nc.jpg, 1, 2, 0, 0\n",
    ],
)
def test_box_lists_read_alike_however_they_were_saved(tmp_path, text):
    (tmp_path / "boxes").write_bytes(text.encode())
    assert read_boxes(tmp_path / "boxes") == {"a b.jpg": [(95, 71, 226, 313)], "c.jpg": []}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg;1.000", "could be 1000"),
        ("a.jpg 0\nb.jpg\n", "line 2: expected"),
        ("a.jpg,3", "partition is 3"),
        ("a.jpg 0\na.jpg 2", "two partitions"),
    ],
)
def test_a_bad_partition_file_is_explained(tmp_path, text, message):
    (tmp_path / "parts").write_text(text)
    with pytest.raises(UserError, match=message):
        read_partition(tmp_path / "parts", "train")
