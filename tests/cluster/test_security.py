"""A pserver turns away callers and requests that it should, and keeps serving."""

import ctypes
import fcntl
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from tests.cluster.harness import DEADLINE, ClientError
from tests.cluster.wire import Wire, methods, path_of

pytestmark = pytest.mark.sanitizable

TOKEN = "correct-horse-battery"
CODE = grpc.StatusCode
# Linux's, which not every Python has been built with.
ALLOW_SEALING, ADD_SEALS, SEAL_SHRINK = 2, 1033, 2


def still_serves(job):
    trainer = job.trainers[0]
    trainer.open_table("check", 1)
    trainer.push(("check", [1], [[-1]]))
    assert trainer.pull("check", [1]) == [[1]]


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as error:
        call(*arguments, **fields)
    return error.value


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], TOKEN + "x"])
def test_every_call_needs_the_jobs_token(lab, token):
    job = lab.job(SHARDLINE_TOKEN=TOKEN).start()
    stranger = Wire(lab, job.ports[0], token)
    for name in methods():
        assert refusal(stranger.call, name).code() == CODE.UNAUTHENTICATED, name
    assert stranger.serving()
    impostor = job.start_trainer(0, SHARDLINE_TOKEN=token or "")
    with pytest.raises(ClientError, match=r"token.*the same SHARDLINE_TOKEN"):
        impostor.reply()
    assert impostor.wait() == 2
    still_serves(job)
    job.finish()
    assert not any(TOKEN[:-1] in process.log for process in lab.processes)


def test_a_token_can_come_from_a_file_and_a_bad_one_is_not_shown(lab):
    (lab.folder / "token").write_bytes(f"{TOKEN}\r\n".encode("utf-16"))
    job = lab.job(SHARDLINE_TOKEN_FILE="token").start()
    assert Wire(lab, job.ports[0], TOKEN).steps() == [0]
    for variables, message in [
        ({"SHARDLINE_TOKEN": "secret words"}, "printable ASCII characters with no spaces"),
        (
            {"SHARDLINE_TOKEN_FILE": "secret"},
            "cannot read the file that SHARDLINE_TOKEN_FILE names",
        ),
        ({"SHARDLINE_TLS_KEY": "token"}, "SHARDLINE_TLS_KEY has no private key in PEM form"),
    ]:
        error = lab.job(**variables).start_pserver(0).refusal()
        assert message in error
        assert "secret" not in error


def certify(folder, name, authority=None, host="IP:127.0.0.1"):
    """The variables of a process whose certificate the `openssl` program has made."""
    command = [Path(sys.prefix, "bin/openssl"), "req", "-x509", "-noenc", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    if authority:
        command += ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
        command += ["-addext", f"subjectAltName={host}"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"SHARDLINE_TLS_CERT": f"{name}.pem", "SHARDLINE_TLS_KEY": f"{name}.key"}


TRUST = {"SHARDLINE_TLS_CA": "authority.pem"}


def start_with(lab, server, client):
    job = lab.job()
    job.pservers = [job.start_pserver(0, **server)]
    job.trainers = [job.start_trainer(0, **client)]
    job.trainers[0].reply()
    return job


def test_tls_checks_the_pservers_certificate_and_name(lab):
    for name in ("authority", "other"):
        certify(lab.folder, name)
    server = certify(lab.folder, "server", "authority", "DNS:pservers.test")
    job = start_with(lab, server, TRUST | {"SHARDLINE_TLS_NAME": "pservers.test"})
    for client in (TRUST, {"SHARDLINE_TLS_CA": "other.pem", "SHARDLINE_TLS_NAME": "pservers.test"}):
        with pytest.raises(ClientError, match=r"UNAUTHENTICATED: .*TLS failed"):
            job.start_trainer(0, SHARDLINE_START_TIMEOUT=20, **client).reply()
    still_serves(job)


def test_mutual_tls_refuses_a_missing_or_foreign_certificate(lab):
    for name in ("authority", "other"):
        certify(lab.folder, name)
    server, client = (
        TRUST | certify(lab.folder, name, "authority") for name in ("server", "client")
    )
    job = start_with(lab, server, client)
    strangers = [{}, TRUST, TRUST | certify(lab.folder, "foreign", "other")]
    for stranger in [job.start_trainer(0, SHARDLINE_START_TIMEOUT=2, **s) for s in strangers]:
        with pytest.raises(ClientError, match="check SHARDLINE_TLS_CA"):
            stranger.reply()

    def call_with(*names):
        pems = [(lab.folder / name).read_bytes() for name in ("authority.pem", *names)]
        wire = Wire(lab, job.ports[0], credentials=grpc.ssl_channel_credentials(*pems))
        return wire.send(path_of("Report"), b"", wait=False)

    assert call_with("client.key", "client.pem")
    assert refusal(call_with).code() == CODE.UNAVAILABLE
    still_serves(job)


def test_half_of_the_settings_for_tls_is_an_error_and_never_plain_text(lab):
    certify(lab.folder, "authority")
    own = certify(lab.folder, "own", "authority")
    job = lab.job()
    assert "needs SHARDLINE_TLS_CERT" in job.start_pserver(0, **TRUST).refusal()
    assert "or neither" in job.start_pserver(0, SHARDLINE_TLS_CERT="own.pem").refusal()
    with pytest.raises(ClientError, match="needs SHARDLINE_TLS_CA"):
        job.start_trainer(0, **own).reply()
    mismatched = job.start_pserver(0, **own | {"SHARDLINE_TLS_KEY": "authority.key"})
    assert mismatched.wait() == 1
    assert "the TLS key is not the certificate's" in mismatched.log


def test_a_pserver_listens_only_on_its_own_address(lab):
    job = lab.job().start()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", job.ports[0]), DEADLINE)
    assert "warning" not in job.pservers[0].log


CALLER = {"rank": 1, "incarnation": 7}


def join_by_wire(lab, *flags):
    job = lab.job(trainers=2)
    job.pservers, job.trainers = [job.start_pserver(0, *flags)], [job.start_trainer(0)]
    job.trainers[0].reply()
    wire = Wire(lab, job.ports[0])
    wire.call("Join", caller=CALLER, protocol_version=2, shards=1, trainers=2)
    return job, wire


def test_a_pserver_reads_and_writes_only_below_its_own_folder(lab):
    inside, outside, readable = (lab.folder / name for name in ("own", "own-not", "data"))
    for folder in (inside, outside, readable):
        folder.mkdir()
    (inside / "link").symlink_to(outside)
    job, wire = join_by_wire(lab, "--folder", inside, "--read_from", f"nowhere:{readable}")
    paths = [
        outside,
        inside / "../own-not",
        inside / "a/..",
        inside / "link",
        "own",
        f"{inside}/\0",
    ]
    for token, path in enumerate(str(path).encode() for path in paths):
        wire.call("Hold", caller=CALLER, token=token)
        for name, fields in [
            ("Save", {"folder": path, "token": token, "trainer_steps": [0, 0]}),
            ("ConfirmSave", {"folder": path, "token": token}),
            ("Load", {"folder": path}),
            ("Commit", {"load": {"folder": path}}),
            *(
                ("OpenGraph", {"spec": {part: path}})
                for part in ("path", "edges", "labels", "features")
            ),
        ]:
            error = refusal(wire.call, name, caller=CALLER, **fields)
            assert error.code() == CODE.PERMISSION_DENIED, (name, path)
    assert (
        "no manifest.json"
        in refusal(wire.call, "Load", caller=CALLER, folder=bytes(readable)).details()
    )
    with pytest.raises(ClientError, match=r"may not write .*data.*outside its folder"):
        job.trainers[0].save(readable)
    assert not [*outside.iterdir(), *readable.iterdir()]
    still_serves(job)
    assert job.trainers[0].save(inside / "a/../saved").exists()


def test_requests_beyond_the_stated_limits_are_refused(lab):
    job, wire = join_by_wire(lab)
    still_serves(job)

    def table(name, dim=1):
        return {"spec": {"name": name, "dim": dim, "optimizer": {"sgd": {}}}}

    wire.call("OpenTable", caller=CALLER, **table("wide", 1 << 20))
    for name, fields, message in [
        ("OpenTable", table("t", (1 << 20) + 1), "between 1 and 1048576"),
        ("OpenTable", table("t" * 513), "at most 512 characters"),
        ("AllGather", {"round": 1, "value": bytes(16 << 20)}, "larger than max"),
    ]:
        assert message in refusal(wire.call, name, caller=CALLER, **fields).details()
    header = {"caller": CALLER, "step": 1, "parts": [{"table": 1, "rows": 4097}]}
    assert "at most 16 GiB" in refusal(wire.call, "Exchange", push=header).details()
    pull = {"caller": CALLER, "parts": [{"ids": range(131_073)}]}
    assert "at most 131072 rows" in refusal(wire.call, "Exchange", pull=pull).details()
    assert job.trainers[0].pull("check", [1]) == [[1]]


def test_a_pserver_maps_no_memory_but_a_trainers_own_segment(lab):
    job, wire = join_by_wire(lab)
    spec = {"name": "t", "dim": 1, "optimizer": {"sgd": {}}, "initializer": {"range": 1}}
    table = wire.call("OpenTable", caller=CALLER, spec=spec).table
    pull = {"caller": CALLER, "parts": [{"table": table, "ids": [1]}]}

    def offer(file, name, sealed=True):
        os.ftruncate(file, 8)
        if sealed:
            fcntl.fcntl(file, ADD_SEALS, SEAL_SHRINK)
        shared = {"address": f"/proc/{os.getpid()}/fd/{file} {name}", "capacity": 8, "size": 4}
        used = not wire.call("Exchange", pull=pull, shared=shared).cannot_share
        assert used == any(os.pread(file, 8, 0))
        os.close(file)
        return used

    def memory(name):
        return ctypes.CDLL(None).memfd_create(name.encode(), ALLOW_SEALING)

    assert offer(memory("shardline-1"), "shardline-1")
    assert not offer(memory("shardline-1"), "shardline-2")
    assert not offer(memory("shardline-1"), "shardline-1", sealed=False)
    assert not offer(memory("another"), "another")
    assert not offer(os.open(lab.folder / "file", os.O_CREAT | os.O_RDWR), "shardline-1", False)
    still_serves(job)


def draw(message, choices, texts):
    """Fields for a message, with values from the edges of their types."""
    fields = {}
    for field in message.fields:
        bits = 31 if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_ENUM) else 63
        edges = {
            field.CPPTYPE_STRING: texts
            if field.type == field.TYPE_STRING
            else [t.encode() for t in texts],
            field.CPPTYPE_BOOL: [False, True],
            field.CPPTYPE_FLOAT: [0, -1, 1, float("nan")],
            field.CPPTYPE_DOUBLE: [0, -1, 0.5, float("inf")],
            field.CPPTYPE_UINT64: [0, 1, 2**64 - 1],
        }.get(field.cpp_type, [0, 0, 1, 1, 2, -1, 2**bits - 1, -(2**bits)])
        values = [
            draw(field.message_type, choices, texts)
            if field.message_type
            else choices.choice(edges)
            for _ in range(choices.randrange(3) if field.is_repeated else 1)
        ]
        if field.name == "caller":
            fields["caller"] = CALLER
        elif choices.random() < 0.7:
            fields[field.name] = values if field.is_repeated else values[0]
    return fields


def test_malformed_requests_are_refused_and_the_pserver_keeps_serving(lab):
    job, wire = join_by_wire(lab)
    wire.call("OpenTable", caller=CALLER, spec={"name": "t", "dim": 2, "optimizer": {"sgd": {}}})
    wire.call("OpenGraph", caller=CALLER, spec={"path": b"demo"})
    choices = random.Random(0)
    for name in methods():
        for garbage in (b"\xff" * 9, b"\x0a\x7f", choices.randbytes(100)):
            refusal(wire.send, path_of(name), garbage)
    with socket.create_connection(("127.0.0.1", job.ports[0]), DEADLINE) as raw:
        raw.sendall(choices.randbytes(1000))

    # Left out are the calls that, when well formed, end the job or wait for its other trainer.
    names = sorted(set(methods()) - {"Leave", "AllGather", "AwaitOthers", "Hold", "BeginSave"})
    texts = ["", "t", "12345678", "x" * 16, str(lab.folder)]
    refused = 0
    for _ in range(1500):
        name = choices.choice([*names, "Exchange", "Exchange"])
        fields = draw(methods()[name].input_type, choices, texts)
        if fields.get("push", {}).get("kind") == 1:
            continue
        try:
            wire.call(name, **fields)
        except grpc.RpcError as error:
            assert error.code() != CODE.UNKNOWN, (name, fields)
            refused += 1
        assert job.pservers[0].popen.poll() is None, (name, fields)
    assert refused > 500
    still_serves(job)
