"""The examples as users run them, and the click model against plain PyTorch."""

import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import shardline
from examples import click_model
from tests.cluster.harness import PROGRAMS, ROOT, Process
from tests.python.jobs import PYTHON, run_job
from tests.test_docs import blocks

STEPS, BATCH = 100, 40


def report_of(process):
    assert process.wait() == 0, process.log
    return dict(line.split(": ") for line in process.output.splitlines())


def test_matrix_factorization_learns_generated_ratings_down_to_their_noise(lab):
    report = report_of(lab.launch(2, 2, PROGRAMS / "matrix_factorization"))
    assert report["data"] == "generated"
    assert 0.3 < float(report["test_rmse"]) < 0.4


def test_matrix_factorization_reaches_0_90_on_movielens(lab, ctr, record_property):
    command = PROGRAMS / "matrix_factorization", ctr / "ml-latest-small/ratings.csv"
    rmse = float(report_of(lab.launch(2, 2, *command))["test_rmse"])
    record_property("rmse", rmse)
    assert rmse <= 0.90


def test_the_click_model_learns_a_generated_log(lab):
    report = report_of(lab.launch(1, 2, sys.executable, click_model.__file__, **PYTHON))
    assert report["data"] == "generated"
    # Guessing gives 0.69.
    assert float(report["test_log_loss"]) < 0.55
    assert lab.shardline("export", report["checkpoint"], "--output", "all.safetensors").wait() == 0
    assert load_file(lab.folder / "all.safetensors")["layers.2.weight"].shape == (1, 64)


@pytest.mark.parametrize(
    "name", ["adamw", pytest.param("compiled", marks=pytest.mark.slow), "ddp", "lightning"]
)
def test_the_click_model_learns_with_pytorchs_own_tools(lab, name):
    compiler = Path(sys.executable).with_name("x86_64-conda-linux-gnu-g++")
    variables = PYTHON | {"CXX": compiler, "GLOO_SOCKET_IFNAME": "lo"}
    job = lab.launch(2, 2, sys.executable, ROOT / f"examples/click_{name}.py", **variables)
    assert job.wait() == 0, job.log
    assert float(job.output.rpartition("test_log_loss: ")[2]) < 0.55


def test_the_dcn_learns_criteos_sample(lab, ctr, record_property):
    command = sys.executable, ROOT / "examples/dcn.py", ctr / "criteo/sample.train", "--mode=hybrid"
    report = report_of(lab.launch(2, 2, *command, **PYTHON))
    record_property("figures", report)
    assert float(report["test_auc"]) > 0.72
    # Always predicting the share of clicks gives 0.52.
    assert float(report["test_log_loss"]) < 0.48


def test_the_dcn_learns_a_generated_log(lab):
    report = report_of(lab.launch(1, 2, sys.executable, ROOT / "examples/dcn.py", **PYTHON))
    assert float(report["test_auc"]) > 0.8


def test_the_dcns_auc_is_the_share_of_pairs_in_the_right_order(worker, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    from examples import dcn

    torch.manual_seed(0)
    logits = torch.randn(500).round(decimals=1)
    clicks = logits.sigmoid().bernoulli()
    order = (logits[clicks == 1][:, None] - logits[clicks == 0]).sign()
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, clicks)
    expected = (float(order.double().mean()) + 1) / 2, float(loss)
    assert dcn.score(logits, clicks, worker) == pytest.approx(expected, abs=1e-6)


def test_the_point_cloud_network_learns_generated_rooms_under_torchrun(lab):
    command = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={lab.reserve_port()}"]
    report = report_of(Process(lab, [*command, ROOT / "examples/point_cloud.py"], PYTHON))
    assert report["data"] == "generated"
    assert float(report["test_accuracy"]) > 0.85


def live(lab, *data):
    variables = PYTHON | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}"}
    report = report_of(
        Process(lab, [sys.executable, ROOT / "examples/model_life.py", *data], variables)
    )
    assert report["new_in_the_second_version"] == "pair"
    assert report["deleted_rows"] == "26"
    assert float(report["served_error"]) <= 1e-6
    assert float(report["exported_error"]) <= 1e-6
    return report


def test_a_models_life_on_criteos_sample(lab, ctr, record_property):
    report = live(lab, ctr / "criteo/sample.train")
    record_property("figures", report)
    assert 0.05 < float(report["unseen_test_ids"]) < 0.5
    assert float(report["test_log_loss"]) < 0.52


@pytest.mark.slow
def test_a_models_life_on_a_generated_log(lab):
    assert live(lab)["data"] == "generated"


def test_pytorch_geometric_reaches_0_78_on_cora_with_the_graph_on_two_pservers(
    lab, graphs, record_property
):
    command = sys.executable, ROOT / "examples/pyg_sage.py", graphs / "cora/planetoid"
    accuracy = float(report_of(lab.launch(2, 2, *command, **PYTHON))["test_accuracy"])
    record_property("accuracy", accuracy)
    assert accuracy >= 0.78


def train_clicks(path, rule):
    log = click_model.read_log(path)
    with shardline.init() as worker:
        torch.manual_seed(0)
        model = click_model.ClickModel(shardline.nn.Embedding("category", click_model.DIM))
        optimizer = worker.distribute(model, rule, mode="sync")

        @torch.no_grad()
        def weights():
            rows = {"embedding.weight": model.embedding(log.tensors[1].unique())}
            dense = model.layers.state_dict(prefix="layers.")
            return rows | {name: value.clone() for name, value in dense.items()}

        first = weights()
        for step in range(STEPS):
            start = (2 * step + worker.rank) * BATCH
            model(*log[start : start + BATCH]).backward()
            optimizer.step()
        return first, weights(), model(*log[2 * STEPS * BATCH :]).item()


@pytest.mark.parametrize("adam", [False, True])
def test_the_click_model_on_two_pservers_equals_pytorchs(lab, ctr, adam, record_property):
    path = ctr / "criteo/sample.train"
    rule = shardline.optim.Adam(0.003) if adam else shardline.optim.SGD(0.1)
    first, last, test_loss = run_job(lab, 2, 2, train_clicks, path, rule)[0]

    counts, ids, clicks = click_model.read_log(path).tensors
    distinct, numbers = ids.unique(return_inverse=True)
    log = torch.utils.data.TensorDataset(counts, numbers, clicks)
    twin = click_model.ClickModel(torch.nn.Embedding(len(distinct), click_model.DIM, sparse=True))
    twin.load_state_dict(first)
    optimizers = [torch.optim.SGD(twin.parameters(), rule.lr)]
    if adam:
        optimizers = [
            torch.optim.SparseAdam(twin.embedding.parameters(), rule.lr),
            torch.optim.Adam(twin.layers.parameters(), rule.lr),
        ]
    for step in range(STEPS):
        twin.zero_grad()
        twin(*log[2 * step * BATCH : 2 * (step + 1) * BATCH]).backward()
        for optimizer in optimizers:
            optimizer.step()

    expected = twin(*log[2 * STEPS * BATCH :]).item()
    error = max((last[k] - v).abs().max() / v.abs().max() for k, v in twin.state_dict().items())
    record_property("figures", {"error": error, "ours": test_loss, "pytorch": expected})
    assert test_loss == pytest.approx(expected, abs=0.002)
    assert adam or error <= 1e-5
    # That of always predicting the share of clicks.
    assert test_loss < 0.52


def test_the_manuals_program_trains(lab):
    script = blocks(ROOT / "docs/api.md", "python")[0] + "print('loss:', loss.item())"
    report = report_of(lab.launch(0, 1, sys.executable, "-c", script, **PYTHON))
    # The targets' variance is 0.17.
    assert float(report["loss"]) < 0.08
    assert (lab.folder / "checkpoints/step-100").is_dir()


def test_the_program_for_spconv_prints_what_it_says(capsys):
    (script,) = blocks(ROOT / "docs/spconv.md", "python")
    exec(script, {})
    assert capsys.readouterr().out == script.rpartition("# ")[2]


def test_the_program_with_pytorchs_habits_trains(lab):
    script = blocks(ROOT / "docs/pytorch.md", "python")[0]
    report = report_of(lab.launch(1, 2, sys.executable, "-c", script, **PYTHON))
    assert float(report["loss"]) < 0.08


def test_the_program_with_a_collection_runs(lab):
    script = blocks(ROOT / "docs/recommenders.md", "python")[0]
    job = lab.launch(1, 1, sys.executable, "-c", script, **PYTHON)
    assert job.wait() == 0, job.log
    assert job.output == "{'user': [2, 8], 'item': [2, 8], 'history': [2, 8], 'words': [2, 4]}\n"
