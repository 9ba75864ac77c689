"""A stand-in for the scheduler, the kubelet and the cluster's DNS.

It runs each pod's command as a local process, with the pod's variables, user and volume, on a
host of its own. It knows only the fields that Shardline's manifests use, and no images or limits.
"""

import base64
import re
import signal
import socket
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlparse

import grpc

from tests.cluster.harness import DEADLINE, PROGRAMS

NODE = "node"
# The programs may be below root's home, so the pod's user keeps the right to read anything.
ENTER = """mount --bind "$1" "$2" && cd "$3" && user=$4 && shift 4 &&
exec setpriv --reuid="$user" --regid="$user" --clear-groups \
  --inh-caps=+dac_read_search --ambient-caps=+dac_read_search -- "$@"
"""


def now(unit="seconds"):
    return datetime.now(UTC).isoformat(timespec=unit).replace("+00:00", "Z")


def expand(text, variables):
    """As the API's reference says: $(NAME) if there is such a variable, and $$ for a $."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else variables.get(m[1], m[0]), text
    )


class Container:
    def __init__(self, site, pod, host, volume):
        self.host, self.lines, self.reported, self.kill_at = host, [], None, None
        (self.spec,) = pod["spec"]["containers"]
        variables = {"PATH": f"{PROGRAMS}:/usr/bin:/usr/sbin", "CUDA_VISIBLE_DEVICES": ""}
        for source in self.spec["envFrom"]:
            secret = site.call("GET", f"secrets/{source['secretRef']['name']}")
            variables |= {k: base64.b64decode(v).decode() for k, v in secret["data"].items()}
        fields = {
            f"metadata.{kind}['{key}']": value
            for kind in ("annotations", "labels")
            for key, value in pod["metadata"][kind].items()
        }
        fields["status.podIP"] = host.address
        for entry in self.spec["env"]:
            path = entry.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            variables[entry["name"]] = (
                fields[path] if path else expand(entry.get("value", ""), variables)
            )
        (claim,) = (v for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v)
        site.call("GET", f"persistentvolumeclaims/{claim['persistentVolumeClaim']['claimName']}")
        (mount,) = (m["mountPath"] for m in self.spec["volumeMounts"] if m["name"] == claim["name"])
        user = str(pod["spec"]["securityContext"]["runAsUser"])
        command = [expand(word, variables) for word in self.spec["command"]]
        self.popen = subprocess.Popen(
            host.command(
                "unshare",
                "--mount",
                "sh",
                "-c",
                ENTER,
                "sh",
                volume,
                mount,
                self.spec["workingDir"],
                user,
            )
            + command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        self.reader.start()

    def read_log(self):
        with self.popen.stdout as lines:
            for line in lines:
                self.lines.append((now("microseconds"), line))

    def is_ready(self):
        probe = self.spec.get("readinessProbe", {})
        with suppress(OSError, grpc.RpcError):
            if "tcpSocket" in probe:
                socket.create_connection((self.host.address, probe["tcpSocket"]["port"]), 1).close()
            if "grpc" in probe:
                target = f"{self.host.address}:{probe['grpc']['port']}"
                with grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as channel:
                    check = channel.unary_unary("/grpc.health.v1.Health/Check")
                    return check(b"", timeout=1) == b"\x08\x01"
            return True
        return False

    def end(self):
        """Kills all that runs on its host, as the end of a container does."""
        listing = ["ip", "netns", "pids", self.host.name]
        if pids := subprocess.check_output(listing, timeout=DEADLINE).split():
            subprocess.run(["sh", "-c", 'kill -KILL "$@" 2>/dev/null', "sh", *pids], check=False)
        self.reader.join(DEADLINE)

    def status(self):
        """Returns the pod's status if it has changed."""
        code = self.popen.poll()
        ready = code is None and (self.reported == (None, True) or self.is_ready())
        if self.reported == (code, ready):
            return None
        self.reported = code, ready
        state = {"running": {}, "terminated": None}
        if code is not None:
            self.end()
            ended = {"exitCode": 128 - code if code < 0 else code, "finishedAt": now()}
            state = {"running": None, "terminated": ended}
        container = {"name": self.spec["name"], "image": self.spec["image"], "imageID": ""}
        return {
            "phase": {None: "Running", 0: "Succeeded"}.get(code, "Failed"),
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [container | {"state": state, "ready": ready, "restartCount": 0}],
        }


class Kubelet:
    def __init__(self, site, network, certificate):
        self.site, self.network = site, network
        # Stands for every claim. Without one, no pod is scheduled.
        self.volume = None
        self.containers, self.errors = {}, []
        self.fixed_hosts = Path("/etc/hosts").read_text()
        self.ending = threading.Event()
        self.server = self.make_log_server(certificate)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server.server_port}},
        }
        site.call("POST", "/nodes", {"metadata": {"name": NODE}, "status": status})
        self.threads = [threading.Thread(target=t) for t in (self.work, self.server.serve_forever)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        self.server.shutdown()
        for thread in self.threads:
            thread.join(DEADLINE)
        for container in self.containers.values():
            container.end()

    def check(self):
        errors, self.errors = self.errors, []
        assert not errors

    def make_log_server(self, certificate):
        containers = self.containers

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlparse(self.path)
                since = parse_qs(url.query).get("sinceTime", [""])[0].removesuffix("Z")
                self.send_response(200)
                self.end_headers()
                for stamp, line in list(containers[url.path.split("/")[3]].lines):
                    if stamp >= since:
                        self.wfile.write(stamp.encode() + b" " + line)

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Logs)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        return server

    def work(self):
        while not self.ending.wait(0.2):
            try:
                pods = self.site.call("GET", "pods")["items"]
                # A round late, so that a pod starts before its name is known.
                self.publish_names(pods)
                for pod in pods:
                    self.tend(pod)
            except HTTPError as error:
                if error.code != 404:
                    self.complain(error.read())
            except Exception:
                self.complain(traceback.format_exc())

    def complain(self, error):
        if error not in self.errors:
            print("kubelet:", error, flush=True)
            self.errors.append(error)

    def publish_names(self, pods):
        services = {
            s["metadata"]["name"]: s["spec"] for s in self.site.call("GET", "services")["items"]
        }
        text = self.fixed_hosts
        for pod in pods:
            container = self.containers.get(pod["metadata"]["name"])
            service = services.get(pod["spec"].get("subdomain"), {})
            if (
                container is not None
                and container.popen.poll() is None
                and service.get("clusterIP") == "None"
                and service.get("publishNotReadyAddresses")
                and service["selector"].items() <= pod["metadata"]["labels"].items()
            ):
                name = f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}"
                text += f"{container.host.address} {name}\n"
        if text != Path("/etc/hosts").read_text():
            Path("/etc/hosts.new").write_text(text)
            Path("/etc/hosts.new").replace("/etc/hosts")

    def tend(self, pod):
        name = pod["metadata"]["name"]
        deleted = "deletionTimestamp" in pod["metadata"]
        if name not in self.containers:
            if deleted or self.volume is None:
                return
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": NODE}}
            self.site.call("POST", f"pods/{name}/binding", binding)
            self.containers[name] = Container(self.site, pod, self.network.add_host(), self.volume)
        container = self.containers[name]
        if deleted and container.kill_at is None:
            container.kill_at = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            container.popen.send_signal(signal.SIGTERM)
        elif deleted and time.monotonic() > container.kill_at:
            container.popen.kill()
        if status := container.status():
            self.site.call("PATCH", f"pods/{name}/status", {"status": status})
        if deleted and container.reported[0] is not None:
            self.site.call("DELETE", f"pods/{name}", {"gracePeriodSeconds": 0})
