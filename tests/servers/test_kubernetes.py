"""The chart and the plain manifests, in a real API server under restricted Pod Security. It runs no pod."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest

from leafscar.operations.local import packages
from tests.deploy.manifests import CHART, DEPLOY, OUTSIDE_SERVICES
from tests.servers import install
from tests.servers.processes import free_port, serving

pytestmark = pytest.mark.servers


class Cluster:
    def __init__(self, programs, config):
        self._programs = {"kubectl": programs / "kubectl", "helm": install.tool("helm")}
        self._config = config

    def __call__(self, program, *arguments, given=None, check=True):
        command = [self._programs[program], f"--kubeconfig={self._config}", *arguments]
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, check=False, cwd=self._config.parent
        )
        assert not check or (done.returncode == 0 and "violate" not in done.stderr), done.stderr
        return done

    def restricted(self, namespace):
        self("kubectl", "create", "namespace", namespace)
        self(
            "kubectl",
            "label",
            "namespace",
            namespace,
            *(f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")),
        )
        self("kubectl", "create", "serviceaccount", "default", "-n", namespace)

    def pods(self, namespace):
        """What each workload would start, once the server has said that it would admit it."""
        workloads = json.loads(self("kubectl", "get", "deployments,jobs", "-n", namespace, "-o=json").stdout)[
            "items"
        ]
        templates = {each["metadata"]["name"]: each["spec"]["template"] for each in workloads}
        for template in templates.values():
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
            self("kubectl", "create", "-n", namespace, "--dry-run=server", "-f-", given=json.dumps(pod))
        return templates


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    programs = packages.install(["kubernetes-server", "kubernetes-client", "etcd"]) / "bin"
    store, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    install.run("openssl", "genrsa", "-out", key := folder / "accounts.key", "2048")
    (folder / "tokens.csv").write_text("a-token,admin,1,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": {"token": "a-token"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    etcd = [programs / "etcd", f"--data-dir={folder / 'etcd'}", f"--listen-peer-urls={peers}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    api = [
        programs / "kube-apiserver",
        f"--etcd-servers={store}",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
    ]
    api += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    api += [f"--token-auth-file={folder / 'tokens.csv'}", "--service-cluster-ip-range=10.0.0.0/24"]
    api += [f"--service-account-{each}={key}" for each in ("key-file", "signing-key-file")]
    api += [f"--service-account-issuer={server['server']}"]
    with ExitStack() as stack:
        stack.enter_context(serving(etcd, f"{store}/health", folder / "etcd.log"))
        stack.enter_context(serving(api, f"{store}/health", folder / "api.log"))
        made, deadline = Cluster(programs, folder / "config"), time.monotonic() + 300
        while made("kubectl", "get", "--raw=/readyz", check=False).returncode:
            assert time.monotonic() < deadline, (folder / "api.log").read_text()[-4000:]
            time.sleep(1)
        yield made


def test_the_chart_installs_and_an_upgrade_rolls_the_replicas(cluster):
    cluster.restricted("firm")
    release = "search", CHART, "-n", "firm", "--set", f"{OUTSIDE_SERVICES},vllm.enabled=true"
    cluster("helm", "install", *release)
    first = cluster.pods("firm")
    cluster("helm", "upgrade", *release, "--set", "settings.LEAFSCAR_MAX_TURNS=20")
    second = cluster.pods("firm")
    assert {name for name in first if first[name] != second[name]} == {"search"}
    cluster("helm", "upgrade", *release, "--set", "image.tag=next")
    third = cluster.pods("firm")
    [job] = third.keys() - second.keys()
    images = {name: pod["spec"]["containers"][0]["image"] for name, pod in third.items()}
    assert "vllm" in images.pop("search-vllm")
    assert images == dict.fromkeys((job, "search", "search-intake"), "leafscar:next")


def test_the_plain_manifests_apply_again_with_a_changed_setting(cluster, tmp_path):
    cluster.restricted("leafscar")
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    cluster("kubectl", "apply", "-k", folder)
    first = cluster.pods("leafscar")
    with (folder / "kustomization.yaml").open("a") as file:
        file.write("      - LEAFSCAR_MAX_TURNS=20\n")
    cluster("kubectl", "apply", "-k", folder)
    second = cluster.pods("leafscar")
    assert {name for name in first if first[name] != second[name]} == {"leafscar"}

    vllm = json.loads(cluster("kubectl", "get", "deployment/vllm", "-n", "leafscar", "-o=json").stdout)[
        "spec"
    ]
    probe = vllm["template"]["spec"]["containers"][0]["startupProbe"]
    assert vllm["progressDeadlineSeconds"] > probe["periodSeconds"] * probe["failureThreshold"]
