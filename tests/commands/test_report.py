"""`supgan report`."""

import base64
import csv
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.stats
from matplotlib.axes import Axes
from skimage import data
from support.networks import engine_of

from supgan import basicsr_cli
from supgan.cli import main
from supgan.report.crops import busiest_region
from supgan.report.curves import read_curves, thinned
from supgan.report.intervals import interval
from supgan.report.runs import Arm, Group, Run
from supgan.report.tables import make_tables
from supgan_arch.bicubic_arch import Bicubic
from supgan_data.folder_dataset import ImageFolderDataset
from supgan_model.scoring.from_network import score_dataset
from supgan_model.scoring.records import ImageScores, MetricInfo, SetScores

AWKWARD = "=<img src=x onerror=alert(1)> *a_b* | $x^$ 50% & [c] \\input{d}"


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_run(name, niqe, *, set_name="Set", settings=None, device="cpu", blur=None, picture="p"):
    """A run whose picture i has NIQE niqe[i], PSNR 30 less that, and took 40 s."""
    folder, images = Path("results", name), []
    for index, value in enumerate(niqe):
        scores = {} if value is None else {"niqe": value, "psnr": 30 - value}
        images.append(ImageScores(f"{picture}{index}", scores, seconds=40))
        if blur:
            folder.mkdir(parents=True, exist_ok=True)
            images[-1].files = {"input": "gt.png", "reference": "gt.png", "output": str(folder / f"{index}.png")}
            truth = data.astronaut()[:300, :400, ::-1]
            cv2.imwrite("gt.png", truth)
            cv2.imwrite(images[-1].files["output"], cv2.blur(truth, (blur, blur)))
    metrics = {"niqe": MetricInfo(True, {}), "psnr": MetricInfo(False, settings or {})}
    SetScores(set_name, metrics, images, 4, device).write(folder)
    return str(folder)


def report(*arguments):
    assert main(["report", *arguments]) == 0
    with open("report/report.csv", newline="", encoding="utf-8") as file:
        return {(row["metric"], row["run"]): row for row in csv.DictReader(file)}


def text(suffix):
    return Path(f"report/report.{suffix}").read_text(encoding="utf-8")


def test_tables_mark_the_best_and_pair_the_pictures():
    rows = report(make_run("old", [3, 5, 10]), make_run("new", [2.5, 4.5, 9.5]))
    assert "| Set | 6.000 | **5.500** |" in text("md")
    assert "| Set | 24.00 | **24.50** |" in text("md")
    assert "| -0.500 [-0.500, -0.500] |" in text("md")  # unpaired, these three pictures would give a wide interval
    assert "With one seed, a difference may be the seed's" in text("md")
    assert "2 m 0 s" in text("md")
    assert r"Set & 6.000 & \textbf{5.500} \\" in text("tex")
    assert [rows["niqe", "new"][key] for key in ("value", "pictures", "best", "baseline")] == ["5.5", "3", "1", "old"]


def test_the_interval_over_one_source_is_scipys():
    ours, base = np.random.default_rng(1).gamma(2, size=(2, 1, 30))
    expected = tuple(scipy.stats.ttest_rel(ours[0], base[0]).confidence_interval())
    assert interval(ours, base, same_seeds=True) == pytest.approx(expected)
    assert interval(ours.T, base.T, same_seeds=True) == pytest.approx(expected)
    assert interval(ours[:, :1], base[:, :1], same_seeds=True) is None


def share_marked(seeds, pictures, by_seed, by_picture, effect=0.0, trials=1000):
    """How often a report calls two arms different. `by_seed` and `by_picture` are how much the gap varies with each."""
    rng, marked = np.random.default_rng(0), 0
    for _ in range(trials):
        hardness, luck, arms = rng.normal(5, 1, pictures), rng.normal(0, 0.1, max(seeds)), []
        for name, count, shift in zip("ab", seeds, (0, effect), strict=True):
            taste, runs = rng.normal(shift, by_picture, pictures), []
            for seed in range(count):
                values = hardness + taste + luck[seed] + rng.normal(0, by_seed) + rng.normal(0, 0.02, pictures)
                images = [ImageScores(str(index), {"niqe": value}) for index, value in enumerate(values)]
                runs.append(
                    Run(name, seed, (), {"Set": SetScores("Set", {"niqe": MetricInfo(True, {})}, images)}, None)
                )
            arms.append(Arm(name, runs))
        marked += make_tables([Group(arms[0], arms)])[0].rows["Set"]["b"].significant
    return marked / trials


@pytest.mark.parametrize(
    ("seeds", "pictures", "by_seed", "by_picture"),
    [
        ((3, 3), 24, 0.2, 0),
        ((3, 3), 24, 0.05, 0.2),
        ((2, 2), 24, 0.2, 0.05),
        ((3, 2), 24, 0.2, 0.05),
        ((5, 5), 5, 0, 0.2),
    ],
)
def test_arms_that_do_not_differ_are_marked_one_time_in_twenty_at_most(seeds, pictures, by_seed, by_picture):
    assert share_marked(seeds, pictures, by_seed, by_picture) <= 0.065  # 5%, and twice the error of 1,000 trials


def test_a_real_difference_is_marked_but_never_from_one_seed():
    assert share_marked((3, 3), 24, 0.05, 0.2, effect=0.4, trials=100) > 0.85
    assert share_marked((1, 1), 24, 0.2, 0, trials=20) == share_marked((1, 3), 24, 0.2, 0, trials=20) == 0


def test_seeds_make_one_column(capsys):
    for seed, luck in enumerate((0, 1, 2)):
        make_run(f"a_seed{seed}", [3 + luck, 5 + luck])
        make_run(f"b_seed{seed}", [2 + luck, 4 + luck])
        make_run(f"c_seed{seed}", [2 + 2 * luck, 4 + 2 * luck])
    make_run("d-seed7", [1, 3])
    rows = report("results/b", "a", "c_seed0", "c_seed2", "c_seed1", "d", "--baseline", "a")
    assert "| Set | 4.000 ± 1.000 | 5.000 ± 1.000 | 5.000 ± 2.000 | **2.000** |" in text("md")
    assert "| Set | **-1.000 [-1.000, -1.000]** | +0.000 [-2.484, +2.484] | -3.000 [-5.484, -0.516] |" in text("md")
    assert "over 3 seeds; d has 1 on Set" in text("md")
    assert r"4.000 $\pm$ 1.000" in text("tex")
    assert [rows["niqe", "b"][key] for key in ("seeds", "spread", "significant")] == ["3", "1.0", "1"]


def test_the_trade_off_has_a_point_for_each_run(monkeypatch):
    runs = [make_run(name, [value]) for name, value in (("a_seed0", 3), ("a_seed1", 4), ("b", 8))]
    drawn, plot = [], Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda axes, x, y, **style: drawn.append((x, y)) or plot(axes, x, y, **style))
    report(*runs)
    assert drawn == [([27, 26], [3, 4]), ([22], [8])]
    assert base64.b64encode(Path("report/trade_off.png").read_bytes()).decode() in text("html")


@pytest.mark.parametrize("digests", [True, False])
def test_sets_of_one_name_and_other_pictures_are_not_compared(digests):
    for name, top in (("a", 0), ("moved", 0), ("other", 200)):
        Path(name).mkdir()
        for index in range(2):
            cv2.imwrite(f"{name}/{index}.png", data.astronaut()[top + 50 * index :][:32, :32])
        dataset = ImageFolderDataset({"name": "Set", "dataroot_gt": name})
        scores = score_dataset(engine_of(Bicubic()), dataset, metrics={"psnr": {"type": "calculate_psnr"}})
        if not digests:  # as format 1 stored them
            scores.images = [replace(image, identity={}) for image in scores.images]
        scores.write(f"results/{name}")
    rows = report("a", "other", "moved")
    assert [(rows["psnr", run]["set"], rows["psnr", run]["difference"]) for run in ("moved", "other")] == [
        ("Set (1)", "0.0"),
        ("Set (2)", ""),
    ]
    assert "gave the name Set to different pictures" in text("md")


def test_bicubic_is_no_better_than_itself_on_another_folder_of_the_same_name():
    for name, blur in (("sharp", 1), ("soft", 9)):
        Path(name).mkdir()
        for index in range(2):
            cv2.imwrite(f"{name}/{index}.png", cv2.blur(data.astronaut()[100 * index :][:32, :32], (blur, blur)))
        Path("test.yml").write_text(
            f"name: {name}\nmodel_type: BHFTMModel\nnum_gpu: 0\nnetwork_g: {{type: Bicubic}}\n"
            f"datasets: {{test: {{name: Set, type: ImageFolderDataset, dataroot_gt: {name}}}}}\n"
            "val: {metrics: {psnr: {type: calculate_psnr}}}"
        )
        assert basicsr_cli.main(["test", "-opt", "test.yml"]) == 0
    assert report("results/sharp", "results/soft")["psnr", "soft"]["difference"] == ""


@pytest.mark.parametrize(
    "name", ["report.html", "report.md", "report.csv", "report.tex", "trade_off.png", "curves.png"]
)
def test_only_its_own_files_are_replaced(name, capsys):
    Path("mine").mkdir()
    Path("mine", name).write_text("my thesis")
    assert main(["report", make_run("a", [3]), "-o", "mine"]) == 1
    assert f"{name}: exists" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [(name, "my thesis")]


def test_a_new_report_leaves_nothing_of_the_last():
    write_stats("a", {"iter": 1, "l_g_pix": 0.5})
    report(make_run("a", [3]), make_run("b", [4]))
    assert len(os.listdir("report")) == 6
    assert {run for _, run in report("b")} == {"b"}
    assert sorted(os.listdir("report")) == ["report.csv", "report.html", "report.md", "report.tex"]


def test_pictures_are_evenly_spaced_or_as_named():
    make_run("a", [3, 4, 5, 6], blur=3)
    for flags, shown in ((["--pictures", "2"], ["p1", "p3"]), (["--show", "p2.png", "--show", "p0"], ["p2", "p0"])):
        report("a", *flags)
        assert re.findall("<h3>Set: (.*)</h3>", text("html")) == shown


def test_each_baseline_serves_the_runs_after_it():
    runs = [make_run(name, [value, value]) for name, value in [("a0", 5), ("a1", 4), ("b0", 8), ("b1", 9)]]
    rows = report(*runs, "--baseline", "b0", "--baseline", "results/a0/")
    assert [(rows["niqe", run]["baseline"], rows["niqe", run]["difference"]) for run in ("a1", "b1")] == [
        ("a0", "-1.0"),
        ("b0", "1.0"),
    ]
    assert "| Set | 5.000 | **4.000** | **8.000** | 9.000 |" in text("md")


def test_a_run_gains_nothing_by_skipping_a_hard_picture():
    rows = report(make_run("all", [3, 3, 30]), make_run("skips", [4, 4, None]))
    assert [rows["niqe", run]["value"] for run in ("all", "skips")] == ["3.0", "4.0"]
    assert "only the 2 of 3 pictures" in text("md")


def test_what_does_not_compare_is_not_ranked():
    rows = report(make_run("a", [3, 4], settings={"test_y_channel": True}), make_run("b", [2, 3], device="H100"))
    assert rows["psnr (1)", "a"]["best"] == rows["psnr (2)", "b"]["best"] == rows["seconds", "a"]["best"] == "0"
    assert "cpu (a) and H100 (b)" in text("md")
    rows = report("a", make_run("c", [1, 2], picture="other"))
    assert (rows["niqe", "c"]["best"], rows["niqe", "c"]["difference"]) == ("0", "")


def test_another_tools_names_are_paired_with_ours():
    images = [ImageScores(f"p{index}_out", {"niqe": value}) for index, value in ((1, 5), (0, 2))]
    SetScores("set", {"niqe": MetricInfo(True, {})}, images).write("theirs")
    row = report(make_run("ours", [3, 6]), "theirs")["niqe", "theirs"]
    assert (row["set"], row["low_95"], row["high_95"]) == ("Set", "-1.0", "-1.0")


def test_fid_is_shown_with_its_weights():
    for name, value in (("a", 50.0), ("b", 40.0)):
        info = MetricInfo(True, {}, "9 pictures against 9; Inception weights mine", value)
        SetScores("Faces", {"fid": info}, []).write(f"results/{name}")
    assert report("a", "b")["fid", "b"]["difference"] == "-10.0"
    assert "Faces: 9 pictures against 9; Inception weights mine." in text("md")
    SetScores("Faces", {"fid": replace(info, note="90 pictures against 90")}, []).write("results/b")
    assert report("a", "b")["fid", "b"]["difference"] == ""


def test_runs_of_one_name_are_told_apart():
    make_run("a", [3, 4])
    shutil.copytree("results", "older/results")
    assert {run for _, run in report("a", "results/a", "older/results/a")} == {"results/a", "older/results/a"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "absent: no scores"),
        ("a --baseline b", "--baseline b"),
        ("a --show q", "--show q"),
        ("cut", "Set.json"),
        ("a -o report.html", "Name a folder"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(arguments, message, capsys):
    make_run("a", [3])
    Path(make_run("cut", [3]), "scores/Set.json").write_text('{"format_version": 1, "na')
    assert main(["report", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("report").exists()


def write_stats(name, *lines):
    path = Path("experiments", name, "stats.jsonl")
    path.parent.mkdir(parents=True)
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def test_curves_survive_a_resume_and_a_cut_line(capsys):
    steps = [{"iter": 1, "l_g_pix": 0.5}, {"iter": 2, "l_g_pix": 0.9}, {"iter": 2, "l_g_pix": 0.4}]
    path = write_stats(
        "_a $\\bad{$", *steps, {"iter": 2, "dataset": "Kodak", "niqe": 5.0, "psnr": None}, '{"iter": 3, "l'
    )
    assert read_curves(path) == {("", "l_g_pix"): {1: 0.5, 2: 0.4}, ("Kodak", "niqe"): {2: 5.0}}
    assert "line 5" in capsys.readouterr().err
    assert main(["report", str(path.parent)]) == 0
    assert cv2.imread("report/curves.png").std() > 0
    assert thinned({step: step % 2 for step in range(800)})[1].tolist() == [0.5] * 400


def test_the_crop_is_where_the_detail_is():
    picture = np.zeros((900, 1200, 3), np.uint8)
    picture[600:680:2, 300:420] = 255
    rows, columns = busiest_region(picture)
    assert ((rows.start + rows.stop) / 2, (columns.start + columns.stop) / 2) == pytest.approx((640, 360), abs=8)


def awkward_report():
    names = {"set_name": AWKWARD, "picture": AWKWARD}
    return report(
        make_run("plain", [3, 4], blur=3, **names), make_run(AWKWARD, [2, 3], blur=9, **names), "--pictures", "1"
    )


posix_names = pytest.mark.skipif(os.name != "posix", reason="Windows has no such folder names")


@posix_names
def test_names_stay_text():
    assert awkward_report()["niqe", f"'{AWKWARD}"]["set"] == f"'{AWKWARD}"
    assert r"=\<img src=x onerror=alert(1)\> \*a_b\* \| \$x^\$ 50% \& \[c\] \\input{d}" in text("md")
    assert r"\$x\textasciicircum{}\$ 50\% \& {[}c] \textbackslash{}input\{d\}" in text("tex")
    assert "<img src=x" not in text("html")


PROBE = """<script>addEventListener("load", async () => {
  const $ = (selector) => document.querySelector(selector), crops = [...document.querySelectorAll(".crop img")];
  const shown = () => [".before", ".after"].map((side) => crops.findIndex((crop) => crop.src === $(side).src));
  const lefts = () => crops.map((crop) => crop.getBoundingClientRect().x - crop.parentNode.getBoundingClientRect().x);
  const facts = {start: shown(), lefts: lefts(), widths: crops.map((crop) => crop.naturalWidth)};
  $("input").value = 20;
  $("input").dispatchEvent(new Event("input"));
  $("select").selectedIndex = 3;
  $("select").dispatchEvent(new Event("change"));
  $(".crop").dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 30}));
  Object.assign(facts, {
    end: shown(), moved: lefts(), clip: getComputedStyle($(".before")).clipPath,
    labels: [...document.querySelectorAll("figcaption strong")].map((label) => label.textContent),
    outside: [...document.querySelectorAll("[src]")].filter((one) => !one.src.startsWith("data:")).length,
  });
  document.body.textContent = JSON.stringify(facts);
});</script>"""


@posix_names
def test_the_page_works_in_a_browser(tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    awkward_report()
    (tmp_path / "alone.html").write_text(text("html").replace("</body>", f"{PROBE}</body>"), encoding="utf-8")
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    flags = ["--headless", *quiet.split(), "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    page = subprocess.run(
        [browser, *flags, (tmp_path / "alone.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    facts = json.loads(html.unescape(re.search(r"<body>(.*?)\s*</body>", page.stdout, re.DOTALL)[1]))
    assert facts["labels"] == ["Input", "plain", AWKWARD, "Ground truth"]
    assert (facts["widths"], facts["outside"]) == ([384] * 4, 0)
    assert (facts["start"], facts["end"], facts["clip"]) == ([0, 2], [3, 2], "inset(0px 80% 0px 0px)")
    assert np.subtract(facts["moved"], facts["lefts"]) == pytest.approx([30] * 4, abs=0.1)
