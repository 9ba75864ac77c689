"""Calls a test's own pserver with Python's gRPC, past the checks of Shardline's client."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.cluster.harness import DEADLINE, ROOT, wait_until


@functools.cache
def methods():
    with tempfile.NamedTemporaryFile() as file:
        flags = ["--include_imports", f"--descriptor_set_out={file.name}", "proto/pserver.proto"]
        subprocess.run([Path(sys.prefix, "bin/protoc"), *flags], cwd=ROOT, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(file.read()).file
    pool = descriptor_pool.DescriptorPool()
    for each in files:
        pool.Add(each)
    services = pool.FindFileByName("proto/pserver.proto").services_by_name.values()
    return {method.name: method for service in services for method in service.methods}


def path_of(name):
    return f"/{methods()[name].containing_service.full_name}/{name}"


class Wire:
    def __init__(self, lab, port, token=..., credentials=None):
        """By default it has the token of the lab's user."""
        if token is ...:
            wait_until(lab.token_file.exists, "the user has a token")
            token = lab.token_file.read_text().strip()
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        address = f"127.0.0.1:{port}"
        self.channel = lab.enter_context(
            grpc.secure_channel(address, credentials, options)
            if credentials
            else grpc.insecure_channel(address, options)
        )
        self.metadata = [("authorization", f"Bearer {token}")] if token else []

    def send(self, path, *messages, wait=True):
        """Every kind of call looks like a stream both ways."""
        call = self.channel.stream_stream(path)
        return list(call(iter(messages), DEADLINE, self.metadata, wait_for_ready=wait))

    def call(self, name, **fields):
        method = methods()[name]
        request = message_factory.GetMessageClass(method.input_type)(**fields)
        call = self.channel.unary_stream(path_of(name))
        replies = call(request.SerializeToString(), DEADLINE, self.metadata, wait_for_ready=True)
        return message_factory.GetMessageClass(method.output_type).FromString(b"".join(replies))

    def steps(self):
        return [trainer.step for trainer in self.call("Report").trainers]

    def serving(self):
        """By the standard health service, whose answer is an enum in field 1."""
        (reply,) = self.send("/grpc.health.v1.Health/Check", b"")
        return {b"\x08\x01": True, b"\x08\x02": False}[reply]
