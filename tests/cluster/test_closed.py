"""A job that has been given no token uses its user's."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import grpc
import pytest

from tests.cluster.harness import DEADLINE, ClientError, Process
from tests.cluster.wire import Wire, methods, path_of


def test_processes_that_start_together_agree_on_one_private_token(lab):
    job = lab.job(servers=4, trainers=4).start()
    assert lab.token_file.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in lab.token_file.parent.iterdir()] == ["token"]
    assert lab.shardline("status", f"127.0.0.1:{job.ports[0]}", "--interval", 0).wait() == 0
    job.finish()
    token = lab.token_file.read_text().strip()
    assert len(token) == 64
    assert not any(token in process.log for process in lab.processes)


def test_no_call_is_served_without_it(lab):
    job = lab.job().start()
    stranger = Wire(lab, job.ports[0], token=None)
    for name in methods():
        with pytest.raises(grpc.RpcError) as error:
            stranger.call(name)
        assert error.value.code() == grpc.StatusCode.UNAUTHENTICATED, name


def test_a_coordinator_asks_for_it_too(lab):
    port = lab.reserve_port()
    variables = {"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    lab.shardline("train", "graphsage", "--data", "demo", **variables)
    assert Wire(lab, port).steps() == [0, 0]
    with pytest.raises(grpc.RpcError, match="needs the job's token"):
        Wire(lab, port, token=None).steps()


def test_a_host_with_another_home_is_told_which_file_to_copy(lab):
    job = lab.job()
    job.pservers = [job.start_pserver(0)]
    elsewhere = lab.folder / "elsewhere/shardline/token"
    with pytest.raises(ClientError, match=f"copy {elsewhere} from its host"):
        job.start_trainer(0, XDG_CONFIG_HOME=elsewhere.parents[1]).reply()
    shutil.copy(lab.token_file, elsewhere)
    assert job.start_trainer(0, XDG_CONFIG_HOME=elsewhere.parents[1]).reply() == 0


def test_a_token_that_others_could_read_or_that_cannot_be_made_is_refused(lab):
    lab.token_file.parent.mkdir(parents=True)
    lab.token_file.write_text("secret")
    lab.token_file.chmod(0o644)
    assert "chmod 600" in lab.job().start_pserver(0).refusal()
    error = lab.job(XDG_CONFIG_HOME=lab.token_file).start_pserver(0).refusal()
    assert "set SHARDLINE_TOKEN" in error


def test_running_open_takes_a_setting_and_a_lone_process_needs_no_token(lab):
    job = lab.job(SHARDLINE_OPEN=1).start()
    assert Wire(lab, job.ports[0], token=None).steps() == [0]
    assert lab.shardline("train", "graphsage", "--data", "demo", "--steps", 1).wait() == 0
    assert not lab.token_file.exists()


# It has loaded all that it needs before it gives up root, as Python may be below root's home.
OTHER_USER = """
import os, sys, grpc
port, token_file, *calls = sys.argv[1:]
channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
os.setgroups([]); os.setgid(65534); os.setuid(65534)
print(os.path.exists(token_file), os.access(token_file, os.R_OK))
for call in calls:
    try:
        list(channel.unary_stream(call)(b"", 60))
    except grpc.RpcError as error:
        print(error.code().name)
"""


def test_another_user_of_the_host_can_neither_read_nor_change_nor_save(lab):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    home = Path(lab.enter_context(tempfile.TemporaryDirectory()))
    home.chmod(0o755)
    job = lab.job(XDG_CONFIG_HOME=home).start()
    (trainer,) = job.trainers
    trainer.open_table("t", 1)
    trainer.push(("t", [1], [[-1]]))
    token = home / "shardline/token"
    other = Process(
        lab, [sys.executable, "-c", OTHER_USER, job.ports[0], token, *map(path_of, methods())], {}
    )
    assert other.wait(DEADLINE) == 0, other.log
    assert other.output.split() == ["True", "False", *["UNAUTHENTICATED"] * len(methods())]
    assert trainer.pull("t", [1]) == [[1]]
