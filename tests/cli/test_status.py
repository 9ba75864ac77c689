"""`shardline status` and the metrics that Prometheus scrapes."""

import http.client
import json
import re
import signal

import numpy as np
import pytest

from tests.cluster.harness import DEADLINE, wait_until
from tests.cluster.wire import Wire


def endpoints(job):
    return ",".join(f"127.0.0.1:{port}" for port in job.ports)


def test_status_shows_rows_steps_and_who_waits_for_whom(lab):
    job = lab.job(servers=2, trainers=3, SHARDLINE_TOKEN="token").start()
    for trainer, steps in zip(job.trainers, (5, 2, 0), strict=True):
        trainer.open_table("t", 8)
        trainer.push(("t", np.arange(1000), np.ones((1000, 8))), times=steps)
    job.trainers[0].start_all_gather("the results")
    job.trainers[2].signal(signal.SIGSTOP)
    wire = Wire(lab, job.ports[0], "token")
    wait_until(lambda: wire.call("Report").waits, "trainer 0 waits")

    command = ["status", endpoints(job), "--interval", 0.2]
    shards = lab.shardline(*command, "--json", SHARDLINE_TOKEN="token").result()["pservers"]
    assert sum(shard["rows"] for shard in shards) == 1000
    for shard, pserver in zip(shards, job.pservers, strict=True):
        assert [(t["step"], t["staleness"]) for t in shard["trainers"]] == [(5, 0), (2, 3), (0, 5)]
        assert shard["trainers"][2]["silent_seconds"] >= 0.2
        assert shard["resident_bytes"] == pytest.approx(pserver.memory("VmRSS"), rel=0.2)
        assert shard["table_bytes"] >= shard["rows"] * 8 * 4
        assert shard["updates_per_second"] == 0
    assert shards[0]["waits"] == [
        {"waiting": [0], "awaited": [1, 2], "what": "to come for the results"}
    ]

    job.trainers[1].start_push(("t", np.arange(1000), np.ones((1000, 8))), times=10**7)
    text = lab.shardline("status", "--pid", job.pservers[1].popen.pid)
    assert text.wait() == 0, text.log
    assert "trainer 0 waits for trainers 1, 2 to come for the results" in text.output
    rates = [
        tuple(map(int, pair)) for pair in re.findall(r"(\d+) updates of (\d+) rows", text.output)
    ]
    assert [rows / updates for updates, rows in rates] == pytest.approx(
        [s["rows"] for s in shards], 0.05
    )

    assert lab.shardline(*command).wait() == 2


def test_status_names_a_pserver_that_does_not_answer_and_shows_the_others(lab):
    job = lab.job(servers=2).start()
    job.pservers[0].signal(signal.SIGSTOP)
    status = lab.shardline("status", endpoints(job), "--timeout", 2, "--interval", 0, "--json")
    assert status.wait() == 1
    silent, alive = json.loads(status.output)["pservers"]
    assert (
        f"{job.ports[0]} did not answer a request for its status within 2s (--timeout)"
        in silent["error"]
    )
    assert alive["shard"] == 1
    assert "name the pservers" in lab.shardline("status").refusal()


def test_metrics_are_served_in_prometheus_text_format(lab):
    job = lab.job(servers=2)
    port = lab.reserve_port()
    job.pservers = [job.start_pserver(0), job.start_pserver(1, "--metrics_port", port - 1)]
    job.trainers = [trainer := job.start_trainer(0)]
    trainer.reply()
    trainer.open_table('a"b', 4)
    trainer.push(('a"b', np.arange(100), np.ones((100, 4))), times=3)

    def get(path):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
        lab.callback(connection.close)
        connection.request("GET", path)
        return connection.getresponse()

    assert get("/other").status == 404
    response = get("/metrics")
    assert response.headers["Content-Type"].startswith("text/plain")
    text = response.read().decode()
    types = dict(re.findall(r"^# TYPE (\w+) (counter|gauge)$", text, re.M))
    samples = {}
    for line in text.splitlines():
        if line.startswith("shardline_"):
            name, labels, value = re.fullmatch(
                r'(\w+)\{((?:\w+="(?:[^"\\]|\\.)*",?)+)\} (\S+)', line
            ).groups()
            assert (types[name] == "counter") == name.endswith("_total")
            samples[name, labels] = float(value)
    rows = samples["shardline_table_rows", r'shard="1",table="a\"b"']
    assert 30 < rows < 70
    assert samples["shardline_updated_rows_total", 'shard="1"'] == 3 * rows
    assert samples["shardline_trainer_step", 'shard="1",trainer="0"'] == 3

    twin = lab.job().start_pserver(0, "--metrics_port", port)
    assert twin.wait() == 1
    assert f"cannot serve metrics on 127.0.0.1:{port}" in twin.log
    job.finish()
