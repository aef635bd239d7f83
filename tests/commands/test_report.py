"""`supgan report`."""

import csv
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
import scipy.stats
from skimage import data

from supgan.cli import main
from supgan.report.crops import busiest_region
from supgan.report.curves import read_curves, thinned
from supgan.report.tables import bootstrap_interval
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
    assert "**-0.500 [-0.500, -0.500]**" in text("md")  # unpaired, these three pictures would give a wide interval
    assert "2 m 0 s" in text("md")
    assert r"Set & 6.000 & \textbf{5.500} \\" in text("tex")
    assert [rows["niqe", "new"][key] for key in ("value", "pictures", "best", "baseline")] == ["5.5", "3", "1", "old"]


def test_the_interval_is_scipys():
    differences = np.random.default_rng(1).gamma(2, size=100)
    expected = scipy.stats.bootstrap([differences], np.mean, method="percentile", random_state=0).confidence_interval
    assert bootstrap_interval(differences) == pytest.approx(tuple(expected), abs=0.02)
    assert bootstrap_interval([1.0]) is None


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
