"""`shardline serve` and its clients, as real processes."""

import os
import shutil
import signal
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import shardline
from tests.cluster.harness import ROOT, ClientError, Process, wait_until
from tests.cluster.test_security import TRUST, certify
from tests.cluster.wire import Wire
from tests.python.jobs import start_script
from tests.test_docs import blocks

IDS = np.array([*range(40_000), 2**63, 2**64 - 1], np.uint64)


@pytest.fixture(autouse=True)
def as_the_labs_user(lab, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", lab.environment({})["XDG_CONFIG_HOME"])
    monkeypatch.chdir(lab.folder)


def serve(lab, shards=1, *flags, folder="saved", **variables):
    (lab.folder / folder).mkdir(exist_ok=True)
    ports = [lab.reserve_port() for _ in range(shards)]
    servers = [
        lab.shardline(
            "serve",
            folder,
            f"--port={port}",
            f"--shard={i}",
            f"--shards={shards}",
            *flags,
            **variables,
        )
        for i, port in enumerate(ports)
    ]
    for server, port in zip(servers, ports, strict=True):
        server.port, server.address = port, f"127.0.0.1:{port}"
    return servers


def connect(servers, **options):
    return shardline.connect([each.address for each in reversed(servers)], **options)


def await_version(served, checkpoint):
    wait_until(
        lambda: {each.name for each in served.versions()} == {checkpoint.name},
        f"{checkpoint} is served",
    )


def serving(lab, server):
    report = lab.shardline("status", server.address, "--interval=0", "--json").result()
    return report["pservers"][0]["serving"]


def trainer_of(lab, servers=1, dim=3, **options):
    (trainer,) = lab.job(servers).start().trainers
    trainer.open_table("t", dim, **options)
    return trainer


def count_up(lab, trainer, ids=IDS[:100], increments=9):
    """Adds 1 to the rows, and saves."""
    trainer.push(("t", ids, -np.ones((len(ids), *trainer.row_shapes["t"]))))
    return trainer.save(lab.folder / "saved", increments)


@pytest.mark.parametrize(("saving", "serving_shards"), [(1, 1), (3, 2), (2, 5)])
def test_served_rows_are_the_trainers_through_any_history(lab, saving, serving_shards):
    trainer = trainer_of(lab, saving, optimizer="adam", init_range=1, seed=3)
    trainer.open_tensor("dense", [1, 2])
    servers, served = serve(lab, serving_shards), None
    random = np.random.default_rng(saving)
    stored = set()
    for turn, count in enumerate([30_000, 10, 300, 300, 5000, 40_000, 0, 20, 700, 700, 3, 900]):
        ids = random.choice(IDS, count, replace=False)
        trainer.push(("t", ids, random.normal(size=(count, 3))))
        stored |= set(ids)
        if turn % 4 == 3:
            trainer.delete("t", gone := random.choice(IDS, 20_000 if turn == 7 else 200))
            stored -= set(gone)
        if turn == 5:
            trainer.open_table("later", 1, init_range=0.5)
        checkpoint = trainer.save(lab.folder / "saved", increments=5)
        # Some checkpoints are replaced before a pserver has seen them.
        if turn in (1, 8):
            continue
        served = served or connect(servers)
        await_version(served, checkpoint)
        np.testing.assert_array_equal(served.table("t").pull(IDS), trainer.pull("t", IDS))
        assert len(served.table("t")) == len(stored)
    assert served.names() == ["later", "t"]
    rows, versions = served.lookup({"later": [[5, 5]], "t": []})
    np.testing.assert_array_equal(rows["later"][0], trainer.pull("later", [5, 5]))
    assert [each[:2] for each in versions if each] == [("step-12", 12)]


def test_it_reads_only_the_increment_and_keeps_no_optimizer_state(lab):
    trainer = trainer_of(lab, dim=64, optimizer="adam")
    count_up(lab, trainer, IDS)
    (server,) = serve(lab)
    served = connect([server])
    # It cannot be reading the parent's rows again.
    (lab.folder / "saved/step-1/shard-0-of-1.safetensors").unlink()
    await_version(served, count_up(lab, trainer))
    assert serving(lab, server)["rows_read"] == len(IDS) + 100
    np.testing.assert_array_equal(served.table("t").pull(IDS), trainer.pull("t", IDS))
    assert Wire(lab, server.port).call("Report").tables[0].bytes < 1.1 * len(IDS) * 64 * 4


@pytest.mark.parametrize("dim", [2, 100], ids=["one call", "several calls"])
def test_a_lookup_never_mixes_versions_and_none_fails_while_they_change(lab, dim):
    trainer = trainer_of(lab, dim=dim)
    count_up(lab, trainer, IDS)
    served = connect(serve(lab))
    done = threading.Event()

    def look_up():
        steps = set()
        while not done.is_set():
            rows, (version,) = served.lookup({"t": IDS})
            assert (rows["t"] == version.step).all()
            steps.add(version.step)
        return steps

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(look_up) for _ in range(2)]
        try:
            for _ in range(8):
                await_version(served, count_up(lab, trainer, IDS, increments=3))
                served.lookup({"t": IDS})
        finally:
            done.set()
    assert all(len(reader.result()) > 1 for reader in readers)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: flip_a_bit(folder / "shard-0-of-1.safetensors"), "checksum"),
        (lambda folder: os.truncate(folder / "shard-0-of-1.safetensors", 100), "has 100 bytes"),
        (lambda folder: os.truncate(folder / "manifest.json", 50), "cut short"),
        (lambda folder: shutil.rmtree(folder), "no checkpoint"),
    ],
    ids=["damaged", "half-written", "half a manifest", "not there yet"],
)
def test_a_bad_checkpoint_is_reported_and_passed_over_until_it_is_whole(lab, harm, message):
    trainer = trainer_of(lab)
    count_up(lab, trainer)
    shutil.copytree(lab.folder / "saved", lab.folder / "copy", symlinks=True)
    (server,) = serve(lab, 1, f"--metrics_port={(port := lab.reserve_port())}", folder="copy")
    served = connect([server])
    second = count_up(lab, trainer)
    harm(shutil.copytree(second, lab.folder / "copy/step-2"))
    (lab.folder / "copy/new").symlink_to("step-2")
    (lab.folder / "copy/new").rename(lab.folder / "copy/latest")
    wait_until(lambda: "skipped a checkpoint" in server.log, "it has tried")
    assert message in server.log
    assert served.table("t").pull(0)[0] == 1
    assert (
        message
        in lab.shardline("status", server.address, "--interval=0", "--json").result()["pservers"][
            0
        ]["serving"]["problem"]
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = opener.open(f"http://127.0.0.1:{port}/metrics", timeout=30).read().decode()
    for name in ("served_step", "behind", "skipped_checkpoints_total", "pulls_total"):
        assert f'shardline_{name}{{shard="0"}} 1\n' in metrics
    # One that starts now falls back to the checkpoint before.
    assert connect(serve(lab, folder="copy")).versions()[0].step == 1

    shutil.copytree(second, lab.folder / "copy/step-2", dirs_exist_ok=True)
    await_version(served, second)
    assert served.table("t").pull(0)[0] == 2
    assert serving(lab, server)["problem"] == ""


def test_it_is_healthy_once_it_has_a_checkpoint_and_ends_well_on_sigterm(lab):
    (server,) = serve(lab)
    wire = Wire(lab, server.port)
    wait_until(lambda: "following" in server.log, "it listens")
    assert not wire.serving()
    with pytest.raises(shardline.JobError, match="has not read a checkpoint yet"):
        connect([server], timeout=0.3)
    count_up(lab, trainer_of(lab))
    wait_until(wire.serving, "it is ready")
    status = lab.shardline("status", server.address, "--interval=0")
    assert status.wait() == 0
    assert "serving step-1" in status.output
    served = connect([server], timeout=2)

    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    with pytest.raises(shardline.JobError, match=f"{server.address} did not answer"):
        served.lookup({"t": [1]})
    server.again()
    wait_until(wire.serving, "it is back")
    assert served.table("t").pull(1)[0] == 1


def test_it_needs_the_token_and_speaks_tls(lab, monkeypatch):
    count_up(lab, trainer_of(lab))
    certify(lab.folder, "authority")
    own = certify(lab.folder, "own", "authority")
    servers = serve(lab, SHARDLINE_TOKEN="secret", **own)
    monkeypatch.setenv("SHARDLINE_TLS_CA", TRUST["SHARDLINE_TLS_CA"])
    with pytest.raises(PermissionError, match="token"):
        connect(servers)
    assert lab.shardline("status", servers[0].address, **TRUST).wait() == 2
    monkeypatch.setenv("SHARDLINE_TOKEN", "secret")
    assert connect(servers).table("t").pull(1)[0] == 1
    monkeypatch.delenv("SHARDLINE_TLS_CA")
    with pytest.raises(shardline.JobError, match="did not answer"):
        connect(servers, timeout=0.5)


def test_mistakes_are_named(lab):
    assert "no such folder" in lab.shardline("serve", "nowhere").refusal()
    assert "below --shards" in lab.shardline("serve", ".", "--shard=1").refusal()
    for path in (".", "best"):
        waiting = lab.shardline("serve", path, "--port=0", SHARDLINE_START_TIMEOUT=0.2)
        assert "no checkpoint to serve" in waiting.refusal()
    job = lab.job().start()
    job.trainers[0].open_table("t", 3)
    count_up(lab, job.trainers[0])
    first, second = serve(lab, 2)
    for addresses, message in [
        (first.address, "is one of 2"),
        (f"{first.address},{first.address}", "both have shard 0"),
        (f"127.0.0.1:{job.ports[0]}", "not one of `shardline serve`"),
        ("nonsense", "host:port"),
    ]:
        with pytest.raises(ValueError, match=message):
            shardline.connect(addresses)
    served = connect([first, second])
    with pytest.raises(ValueError, match="step-1 has no table u; it has t"):
        served.table("u")
    with pytest.raises(TypeError, match="int64"):
        served.table("t").pull([0.5])
    with pytest.raises(ValueError, match="rows of 4 floats, but 3 are served"):
        served.bind(shardline.nn.Embedding("t", 4))
    job.ports = [first.port]
    with pytest.raises(ClientError, match="takes no trainers"):
        job.start_trainer(0).reply()


def test_a_bound_model_gives_the_trainers_outputs_with_one_call(lab, worker):
    def make():
        embeddings = {
            "a": shardline.nn.Embedding("a", 4, padding_idx=0),
            "b": shardline.nn.EmbeddingBag("b", 2),
            "again": shardline.nn.EmbeddingBag("a", 4, mode="max"),
        }
        return shardline.nn.EmbeddingCollection(embeddings)

    def batch(top):
        return {key: torch.randint(top, (9, 3)) for key in model}

    model = make()
    optimizer = worker.distribute(model, shardline.optim.Adam(0.1))
    model(batch(20), concatenate=True).sum().backward()
    optimizer.step()
    worker.save(lab.folder / "saved")
    (server,) = serve(lab)
    bound = connect([server]).bind(make())
    bound.load_state_dict(model.state_dict())
    inputs = batch(40)
    bound.prefetch(inputs)
    assert torch.equal(outputs := bound(inputs, True), model(inputs, True))
    assert not outputs.requires_grad
    assert Wire(lab, server.port).call("Report").traffic.pulls == 1
    with pytest.raises(ValueError, match="being trained"):
        connect([server]).bind(model)


def test_ctrl_c_ends_only_the_call_that_waits_and_a_fork_is_told_to_connect_for_itself(lab):
    count_up(lab, trainer_of(lab))
    (server,) = serve(lab)
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        served = shardline.connect("{server.address}", timeout=600)
        if os.fork() == 0:
            served.names()
        os.wait()
        os.kill({server.popen.pid}, signal.SIGSTOP)
        time.sleep(0.5)
        try:
            print("waiting")
            served.names()
        except KeyboardInterrupt:
            os.kill({server.popen.pid}, signal.SIGCONT)
            print(served.names())
    """
    process = start_script(lab, script, {})
    wait_until(lambda: "waiting" in process.output, "it waits")
    time.sleep(0.2)
    process.signal(signal.SIGINT)
    assert process.wait() == 0, process.log
    assert process.output == "waiting\n['t']\n"
    assert "after a fork" in process.log


def test_a_client_that_grpcio_tools_generates_reads_the_right_rows(lab):
    python = os.environ.get("SHARDLINE_TEST_GRPC_PYTHON") or pytest.skip("needs tools/test")
    trainer = trainer_of(lab, servers=3, init_range=1)
    count_up(lab, trainer)
    servers = serve(lab, 2)
    connect(servers)
    shutil.copy(ROOT / "proto/lookup.proto", lab.folder)
    command = "-m grpc_tools.protoc -I. --python_out=. --grpc_python_out=. lookup.proto"
    assert Process(lab, [python, *command.split()], {}).wait() == 0
    ids = [*range(90, 110), 2**64 - 1]
    addresses = [each.address for each in servers]
    script = blocks(ROOT / "docs/serving.md", "python")[-1]
    script += f"\nprint([list(row_of({addresses}, 't', each)) for each in {ids}])"
    variables = {"SHARDLINE_TOKEN": lab.token_file.read_text().strip(), "no_proxy": "127.0.0.1"}
    rows = Process(lab, [python, "-c", script], variables).result()
    np.testing.assert_array_equal(rows, trainer.pull("t", ids))

    wrong = Process(
        lab, [python, "-c", script.replace(str(addresses), str(addresses[::-1]))], variables
    )
    assert wrong.wait() == 1
    assert "belongs to pserver" in wrong.log
    stranger = Process(lab, [python, "-c", script], variables | {"SHARDLINE_TOKEN": "guess"})
    assert stranger.wait() == 1
    assert "UNAUTHENTICATED" in stranger.log
