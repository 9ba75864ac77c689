"""`shardline score`, against published scores and the benchmarks' definitions."""

import csv
import gzip
import json
import shutil
import zipfile

import numpy as np
import pytest


def score(lab, benchmark, truth, result, *flags):
    return lab.shardline("score", benchmark, "--truth", truth, "--result", result, "--json", *flags)


def box(left, right, text=None):
    return ",".join(map(str, [left, 0, right, 0, right, 10, left, 10] + [text] * bool(text))) + "\n"


def score_boxes(lab, truth, found):
    for name, text in ("gt/gt_a.1.txt", truth), ("res/res_a.1.txt", found):
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return score(lab, "icdar", "gt", "res")


def counts(process):
    result = process.result()
    return result["words"], result["detections"], result["matches"]


def test_pixellink_gets_its_published_score_from_zips_and_folders(lab, icdar):
    zips = icdar / "eval/gt.zip", icdar / "eval/pixellinkch4.zip"
    zipped = score(lab, "icdar", *zips)
    assert counts(zipped) == (2077, 2046, 1696)
    published = {"precision": 0.82893, "recall": 0.81656, "hmean": 0.82270}
    assert {key: round(zipped.result()[key], 5) for key in published} == published
    for path in zips:
        shutil.unpack_archive(path, lab.folder / "both" / path.stem)
    assert score(lab, "icdar", "both", "both").result() == zipped.result()


def test_real_files_with_a_byte_order_mark_match_themselves(lab, icdar):
    folder = icdar / "train_gt_format"
    lines = [line for path in folder.iterdir() for line in path.read_text("utf-8-sig").splitlines()]
    words = sum(not line.endswith(",###") for line in lines)
    assert (len(lines), counts(score(lab, "icdar", folder, folder))[0]) == (208, words)


@pytest.mark.parametrize(
    ("truth", "found", "expected"),
    [
        pytest.param(box(0, 100, "a"), box(0, 51), (1, 1, 1), id="above a half"),
        pytest.param(box(0, 100, "a"), box(0, 50), (1, 1, 0), id="a half"),
        pytest.param(box(0, 100, "a"), box(0, 100) * 2, (1, 2, 1), id="twice"),
        pytest.param(box(0, 100, "a") * 2, box(100, 0), (2, 1, 1), id="one to one, anticlockwise"),
        pytest.param(box(0, 100, "###"), box(94, 104) + box(95, 105), (0, 1, 0), id="ignored"),
        pytest.param(
            box(0, 4, "###") + box(4, 8, "###"), box(0, 10), (0, 1, 0), id="in no single one"
        ),
        pytest.param(
            box(0, 9, "#1") + box(20, 29, "###,a"), box(0, 9, 0.7), (2, 1, 1), id="hashes"
        ),
        pytest.param("", "", (0, 0, 0), id="empty"),
    ],
)
def test_boxes_are_matched_by_the_rules(lab, truth, found, expected):
    process = score_boxes(lab, truth, found)
    assert counts(process) == expected
    assert process.result()["hmean"] == pytest.approx(2 * expected[2] / max(sum(expected[:2]), 1))


CLEAN = box(0, 10, "1,000,000") + box(20, 30, "###") + box(40, 50, "café, bar")


@pytest.mark.parametrize(
    "truth",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="BOM"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(CLEAN.encode("utf-16"), id="UTF-16"),
        pytest.param(CLEAN.replace(",", ";").replace("\n", ";;\n"), id="semicolons"),
        pytest.param(CLEAN.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN.replace("\n", " \n\n").replace(",", ", ").rstrip(), id="blanks"),
        pytest.param(gzip.compress(CLEAN.encode(), mtime=0), id="gzip"),
    ],
)
def test_truth_as_people_save_it_reads_as_the_clean_file(lab, truth):
    assert counts(score_boxes(lab, truth, box(0, 10) + box(20, 30))) == (2, 1, 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,3,4,word", "expected x1,y1"),
        ("1,2,3,4,5,6,7,word", "'word' is not a position"),
        ("1,2,3,4,5,6,7,nan", "'nan' is not a position"),
        ("1," * 28 + "word", "the box has more than four corners"),
    ],
)
def test_a_bad_line_is_named(lab, line, message):
    assert f"gt/gt_a.1.txt:4: {message}" in score_boxes(lab, CLEAN + line, "").refusal()


def test_files_that_do_not_pair_up_are_named(lab):
    score_boxes(lab, CLEAN, box(0, 10)).result()
    (lab.folder / "gt/gt_b.txt").write_text(CLEAN)
    partial = score(lab, "icdar", "gt", "res")
    assert counts(partial) == (4, 1, 1)
    assert "1 of the 2 images have no result file" in partial.log
    (lab.folder / "res/res_c.txt").touch()
    assert "has no gt_c.txt" in score(lab, "icdar", "gt", "res").refusal()
    shutil.copytree(lab.folder / "res", lab.folder / "res/old")
    assert "are both for the image a.1" in score(lab, "icdar", "gt", "res").refusal()


def write_results(path, proposals):
    results = {
        name: [{"segment": [start, end], "score": value} for start, end, value in rows]
        for name, rows in proposals.items()
    }
    path.write_text(json.dumps({"version": "VERSION 1.3", "results": results}))


def test_random_proposals_score_what_the_organisers_report(lab, video, record_property):
    random = np.random.default_rng(0)
    proposals = {}
    with (video / "activitynet/video_info_new.csv").open() as table:
        for row in csv.DictReader(table):
            if row["subset"] == "validation":
                centre, length, value = random.uniform(0, float(row["seconds"]), (3, 100))
                rows = np.stack([centre - length / 2, centre + length / 2, value], 1)
                proposals[row["video"][2:]] = rows.round(3).tolist()
    write_results(lab.folder / "random.json", proposals)
    process = score(lab, "activitynet", video / "activitynet", "random.json")
    result = process.result()
    record_property("result", result)
    assert result["videos"] == 4728
    assert result["auc"] == pytest.approx(44.88, abs=0.5)
    assert result["ar@100"] == pytest.approx(56.2, abs=0.7)
    assert "count as missed: v_6kgJx6ahgq0 [0, 0]" in process.log


def average_recalls(truth, proposals):
    """For AN = 1 to 100, from the definition."""
    allowance, total = 100 * len(truth), sum(map(len, proposals.values()))
    kept = {}
    for name in truth:
        rows = sorted(proposals.get(name, []), key=lambda row: -row[2])
        kept[name] = np.reshape(rows[: int(len(rows) * (allowance / total))], (-1, 3))
    recalls = []
    for share in np.arange(1, 101) / 100 * (allowance / sum(map(len, kept.values()))):
        best = []
        for name, segments in truth.items():
            a, b, _ = kept[name][: int(len(kept[name]) * share)].T
            for start, end in segments:
                overlap = (np.minimum(b, end) - np.maximum(a, start)).clip(0)
                best.append(max(overlap / (b - a + end - start - overlap), default=0))
        recalls.append(100 * np.mean(np.array(best)[:, None] >= np.linspace(0.5, 0.95, 10)))
    return recalls


@pytest.mark.parametrize("sizes", [[100], [0, 3, 40], [20, 150, 400]], ids=str)
def test_the_area_follows_the_definition_for_any_number_of_proposals(lab, sizes):
    random = np.random.default_rng(1)
    truth = {f"v_{i}": np.sort(random.random((1 + i % 3, 2))).tolist() for i in range(30)}
    proposals = {}
    for i in range(2, 33):
        size = sizes[i % len(sizes)]
        proposals[f"v_{i}"] = np.c_[np.sort(random.random((size, 2))), random.random(size)].tolist()
    # The official layout, with ids that themselves begin with v_.
    database = {
        name: {"duration": 1, "subset": "validation", "annotations": [{"segment": s} for s in own]}
        for name, own in truth.items()
    }
    database["other"] = database["v_0"] | {"subset": "training"}
    with zipfile.ZipFile(lab.folder / "truth.zip", "w") as archive:
        archive.writestr("data/truth.json", json.dumps({"version": "1.3", "database": database}))
        archive.writestr("__MACOSX/data/._truth.json", b"\0\5\x16\7")
    (lab.folder / "parts").mkdir()
    for part in 0, 1:
        write_results(lab.folder / f"parts/{part}.json", dict(list(proposals.items())[part::2]))

    result = score(lab, "activitynet", "truth.zip", "parts").result()
    recalls = average_recalls(truth, proposals)
    expected = {f"ar@{n}": recalls[n - 1] for n in (1, 5, 10, 100)}
    assert result == pytest.approx(expected | {"videos": 30, "auc": np.trapezoid(recalls) / 100})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"results": {"a": [{"segment": [0, 1]}]}}', "video a: expected each proposal to have"),
        ('{"results": {"a": [{"segment": [0], "score": 1}]}}', 'video a: expected "segment"'),
        ('{"results": {"b": []}}', "has none of the videos to score, such as a"),
        ('{"a": []}', 'expected "results"'),
        ('{"results":\n {"a": [', "result.json: parse error at line 2"),
    ],
)
def test_bad_results_are_named(lab, text, message):
    truth = {"v_a": {"duration_second": 9, "annotations": [{"segment": [0, 1]}]}}
    (lab.folder / "truth.json").write_text(json.dumps(truth))
    (lab.folder / "result.json").write_text(text)
    assert message in score(lab, "activitynet", "truth.json", "result.json").refusal()


def test_titles_above_boxes_are_skipped_but_words_alone_are_refused(lab):
    box = "1,2,30,2,30,14,1,14"
    (lab.folder / "res_img_1.txt").write_text(box)
    command = ["score", "icdar", "--truth", "gt_img_1.txt", "--result", "res_img_1.txt", "--json"]
    titles = "Report 2019\n# a comment\nx1,y1,x2,y2,x3,y3,x4,y4,text\n"
    (lab.folder / "gt_img_1.txt").write_text(f"{titles}{box},word\n")
    assert lab.shardline(*command).result()["hmean"] == 1
    for text in (titles, f"x{box},word\n{box},word\n"):
        (lab.folder / "gt_img_1.txt").write_text(text)
        assert "gt_img_1.txt:1: " in lab.shardline(*command).refusal()
