"""etcd, kube-apiserver and the controllers of Jobs, with a stand-in for the kubelet."""

import json
import os
import secrets
import ssl
import urllib.request

from tests.cluster.harness import DEADLINE, wait_until
from tests.cluster.network import run
from tests.launcher.sites.kubelet import Kubelet
from tests.launcher.sites.site import Site, start_daemon

SERVER = "https://127.0.0.1:6443"
NAMESPACE = "training"


class KubernetesSite(Site):
    def __init__(self, lab, network):
        folder = lab.folder
        variables = {"KUBECONFIG": str(folder / "kubeconfig")}
        super().__init__(["--backend=k8s", "--image=shardline"], variables)
        self.token = secrets.token_hex()
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
        certificate = folder / "certificates/apiserver.crt"
        cluster = {"server": SERVER, "certificate-authority": str(certificate)}
        context = {"cluster": "test", "user": "admin", "namespace": NAMESPACE}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

        start_daemon(lab, ["etcd", "--data-dir=/run/etcd"], ["etcdctl", "endpoint", "health"])
        apiserver = [
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.78.0.0/24"),
            *("--token-auth-file=tokens.csv", f"--service-account-issuer={SERVER}"),
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        ]
        start_daemon(lab, apiserver, ["kubectl", "get", "--raw=/readyz"], **variables)
        self.tls = ssl.create_default_context(cafile=certificate)
        self.kubectl("create", "namespace", NAMESPACE)
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.kubectl("label", "namespace", NAMESPACE, *levels)
        controllers = [
            *("kube-controller-manager", "--kubeconfig=kubeconfig", "--leader-elect=false"),
            *("--secure-port=0", "--controllers=job,garbagecollector,serviceaccount"),
        ]
        start_daemon(lab, controllers, ["kubectl", "get", "serviceaccount/default"], **variables)
        self.kubelet = lab.enter_context(Kubelet(self, network, certificate))

    def kubectl(self, *arguments, **how):
        return run("kubectl", *arguments, env=os.environ | self.variables, **how)

    def call(self, method, path, body=None):
        """`path` is within the namespace, unless it starts with a slash."""
        path = path if path.startswith("/") else f"/namespaces/{NAMESPACE}/{path}"
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            f"{SERVER}/api/v1{path}",
            json.dumps(body).encode() if body else None,
            {"Authorization": f"Bearer {self.token}", "Content-Type": kind},
            method=method,
        )
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )
        with opener.open(request, timeout=DEADLINE) as reply:
            return json.load(reply)

    def objects(self, kinds):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def clear(self):
        self.kubectl("delete", "jobs,services,secrets", "--all")
        wait_until(lambda: not self.objects("pods"), "the pods have gone")
        self.kubelet.check()
