"""With SHARDLINE_UNIX_SOCKETS, a trainer reaches the pservers of its own host without TCP."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.cluster.harness import ClientError
from tests.cluster.test_security import TOKEN, TRUST, certify, start_with, still_serves

pytestmark = pytest.mark.sanitizable

UNIX = {"SHARDLINE_UNIX_SOCKETS": 1}


def tcp_connections(process):
    folder = Path(f"/proc/{process.popen.pid}")
    own = re.findall(r"socket:\[(\d+)", str([fd.readlink() for fd in (folder / "fd").iterdir()]))
    rows = [row for table in folder.glob("net/tcp*") for row in table.read_text().splitlines()]
    return sum(row.split()[9] in own for row in rows)


def test_trainers_of_both_kinds_share_pservers_and_outlast_a_restart(lab):
    job = lab.job(servers=2, trainers=2, **UNIX)
    job.pservers = [job.start_pserver(index, "--durability", "log") for index in range(2)]
    job.trainers = [job.start_trainer(0), job.start_trainer(1, SHARDLINE_UNIX_SOCKETS=0)]
    ids = np.arange(20_000)
    for trainer in job.trainers:
        trainer.reply()
        trainer.open_table("t", 64)
        trainer.push(("t", ids, np.ones((len(ids), 64))))
    assert [tcp_connections(trainer) for trainer in job.trainers] == [0, 2]
    job.restart_pserver(1)
    for trainer in job.trainers:
        assert (trainer.pull("t", ids) == -2).all()
    job.finish()


def test_the_token_and_tls_are_checked_all_the_same(lab):
    certify(lab.folder, "authority")
    shared = UNIX | {"SHARDLINE_TOKEN": TOKEN}
    job = start_with(lab, shared | certify(lab.folder, "server", "authority"), shared | TRUST)
    assert tcp_connections(job.trainers[0]) == 0
    for wrong, message in [("SHARDLINE_TOKEN", "not this job's"), ("SHARDLINE_TLS_NAME", "TLS")]:
        with pytest.raises(ClientError, match=message):
            job.start_trainer(0, **shared | TRUST | {wrong: "other"}).reply()
    still_serves(job)


def test_a_trainer_whose_pserver_lacks_the_variable_names_it(lab):
    job = lab.job().start()
    with pytest.raises(ClientError, match=r"SHARDLINE_UNIX_SOCKETS.* did not answer"):
        job.start_trainer(0, SHARDLINE_START_TIMEOUT=1, **UNIX).reply()
