"""A real kube-apiserver on loopback, with no nodes and no controllers."""

import os
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.support.certificates import write_certificate
from tests.support.server import bearer, eventually, free_port

CUSTOM_KINDS = {
    "InferencePool": "inference.networking.k8s.io/v1",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "PrometheusRule": "monitoring.coreos.com/v1",
    "ScaledObject": "keda.sh/v1alpha1",
    "ServiceMonitor": "monitoring.coreos.com/v1",
}
NAMESPACE = "restricted"


class Cluster:
    def __init__(self, http):
        self.http = http

    def create(self, thing, namespace=NAMESPACE, dry_run=True):
        group = "api" if thing["apiVersion"] == "v1" else "apis"
        place = f"/namespaces/{namespace}" if namespace else ""
        path = f"/{group}/{thing['apiVersion']}{place}/{thing['kind'].lower()}s"
        options = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self.http.post(path, json=thing, params=options)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success

    def set_up(self):
        levels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        namespace = _thing("v1", "Namespace", name=NAMESPACE, labels=levels)
        for thing in (namespace, *_definitions()):
            self.create(thing, None, dry_run=False).raise_for_status()
        self.create(
            _thing("v1", "ServiceAccount", name="default"), dry_run=False
        ).raise_for_status()
        for kind, version in CUSTOM_KINDS.items():
            path = f"/apis/{version}/{kind.lower()}s"
            eventually(lambda path=path: self.http.get(path).is_success)


def _thing(version, kind, **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": metadata}


def _definitions():
    """The projects' own, if CRD_DIR holds them. Otherwise ones that take any content."""
    if folder := os.environ.get("CRD_DIR"):
        yield from (yaml.safe_load(file.read_text()) for file in Path(folder).glob("*.yaml"))
        return
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind, api_version in CUSTOM_KINDS.items():
        (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
        yield _thing(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            name=f"{plural}.{group}",
            annotations={"api-approved.kubernetes.io": "unapproved"},
        ) | {
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            }
        }


@contextmanager
def running_cluster(folder):
    certificate, key = write_certificate(folder)
    (folder / "tokens").write_text("token,admin,admin,system:masters\n")
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    etcd = (
        f"etcd --data-dir={folder}/data --listen-peer-urls=http://127.0.0.1:{peer} "
        f"--listen-client-urls={store} --advertise-client-urls={store}"
    )
    api_server = (
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none "
        f"--tls-cert-file={certificate} --tls-private-key-file={key} "
        f"--token-auth-file={folder}/tokens --service-account-issuer=https://127.0.0.1 "
        f"--service-account-key-file={key} --service-account-signing-key-file={key}"
    )
    with ExitStack() as stack, (folder / "log").open("w") as log:
        for command in (etcd, api_server):
            process = stack.enter_context(subprocess.Popen(command.split(), stdout=log, stderr=log))
            stack.callback(process.kill)
        trust = ssl.create_default_context(cafile=certificate)
        url = f"https://127.0.0.1:{port}"
        cluster = Cluster(
            httpx.Client(base_url=url, verify=trust, headers=bearer("token"), timeout=60)
        )
        eventually(cluster.is_ready)
        cluster.set_up()
        yield cluster
