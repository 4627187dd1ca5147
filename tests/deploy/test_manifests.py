"""Checks the deployment files with their own tools, and against the service's settings. Starts none of them."""

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from leafscar.operations.settings import _CANDIDATE_GROUPS, Settings
from tests.deploy.manifests import OUTSIDE_SERVICES, PLAIN, plain, rendered
from tests.servers import install

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE = dict(re.findall(r"(LEAFSCAR_\w+)=(\S+)", DOCKERFILE))
SECRET = "a-secret-of-enough-length"


def output(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def settings_of(variables):
    """Fails on a variable that the service does not read, and on values with which it would not start."""
    ours = {
        name: value for name, value in (IMAGE | variables).items() if name.startswith("LEAFSCAR_") and value
    }
    fields = {name.removeprefix("LEAFSCAR_").lower(): value for name, value in ours.items()}
    assert fields.keys() <= Settings.model_fields.keys()
    return Settings.model_validate(fields)


def files_of(settings):
    return [value for _, value in settings if isinstance(value, Path)]


def composed(*options, **variables):
    needed = set(re.findall(r"\$\{(\w+):\?}", (DEPLOY / "compose.yaml").read_text()))
    assert all(name in (ROOT / "docs" / "deployment.md").read_text() for name in needed)
    command = install.tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "--profile=gpu", *options
    variables = {"PATH": os.environ["PATH"]} | dict.fromkeys(needed, SECRET) | variables
    return json.loads(output(*command, "config", "--format=json", env=variables))["services"]


@pytest.fixture(scope="module")
def compose():
    return composed()


@pytest.fixture(scope="module")
def manifests():
    return output(install.tool("kustomize"), "build", DEPLOY / "kubernetes")


@pytest.fixture(scope="module")
def pods(manifests):
    workloads = [each for each in yaml.safe_load_all(manifests) if each["kind"] in ("Deployment", "Job")]
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in workloads}


def test_the_image_is_not_root_and_copies_only_what_exists():
    assert re.findall(r"^USER (\d+)$", DOCKERFILE, re.MULTILINE) == ["10001"]
    for line in re.findall(r"^COPY (?!--from)(.*)$", DOCKERFILE, re.MULTILINE):
        assert all((ROOT / source).exists() for source in line.split()[:-1])


def test_compose_gives_the_service_settings_that_it_accepts(compose):
    service = compose["leafscar"]
    settings = settings_of(service["environment"])
    assert all(
        any(path.is_relative_to(each["target"]) for each in service["volumes"]) for path in files_of(settings)
    )
    assert [f"0.0.0.0:{port['target']}" for port in service["ports"]] == [
        settings.listen,
        settings.http_listen,
    ]
    scrape = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yaml").read_text())["scrape_configs"][0]
    assert settings.metrics_listen.endswith(f":{scrape['dns_sd_configs'][0]['port']}")


def test_the_images_build_imports_only_what_exists():
    [(module, name)] = re.findall(r"from (leafscar\S+) import (\w+)", DOCKERFILE)
    assert hasattr(import_module(module), name)


@pytest.mark.parametrize("place", ["shell", ".env"])
def test_every_setting_reaches_the_container_but_those_of_its_own_layout(place, tmp_path):
    candidate = {f"candidate_{name}" for group in _CANDIDATE_GROUPS for name in group}
    ours = {f"LEAFSCAR_{name.upper()}" for name in Settings.model_fields.keys() - {"candidate"} | candidate}
    given = {name: f"given-{name}" for name in ours | {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}}
    (file := tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in given.items()))
    services = composed(**given) if place == "shell" else composed("--env-file", file)
    reached = services["leafscar"]["environment"]
    layout = r"LEAFSCAR_(\w*DATABASE_URL|OPENSEARCH_(URL|CA_FILE|AWS_REGION)|KEY_FILE|CHECKPOINT_DIR|\w*LISTEN|TLS_\w+"
    layout += r"|INTAKE_\w+)"
    assert {name for name in given if reached.get(name) != given[name]} == {
        name for name in ours if re.fullmatch(layout, name)
    }
    assert not any("PASSWORD" in name for name in reached)
    assert services["vllm"]["environment"]["VLLM_API_KEY"] == reached["LEAFSCAR_MODEL_API_KEY"]


def test_compose_publishes_on_loopback_and_mounts_files_that_exist(compose):
    for service in compose.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(
            Path(each["source"]).exists() for each in service.get("volumes", ()) if each["type"] == "bind"
        )
    assert {name for name, service in compose.items() if "model" in service.get("networks", ())} == {
        "leafscar",
        "vllm",
    }


def test_the_intake_has_none_of_the_services_secrets(compose, pods):
    intake = compose["intake"]
    assert intake["environment"].keys() == {"LEAFSCAR_ADDRESS", "LEAFSCAR_TLS"} and "volumes" not in intake
    assert {name for name, each in compose.items() if "intake" in each.get("networks", ())} == {
        "intake",
        "leafscar",
    }
    assert list(intake["networks"]) == ["intake"]
    pod = pods["leafscar-intake"]
    assert re.findall(r'"secret\w+": "?([^,}"]*)', json.dumps(pod)) == ["leafscar-intake-tls"]
    assert "envFrom" not in pod["containers"][0] and "serviceAccountName" not in pod


def test_the_kubernetes_files_fit_the_schemas(manifests, tmp_path):
    (tmp_path / "all.yaml").write_text(manifests)
    report = output(Path(sys.executable).with_name("kubernetes-validate"), "--strict", tmp_path / "all.yaml")
    assert report.count("passed for resource") == len(list(yaml.safe_load_all(manifests)))


def test_the_plain_manifests_are_the_charts():
    assert PLAIN.read_text() == plain(), "Run: python -m tests.deploy.manifests"


def test_one_service_of_compose_builds_the_image(compose):
    assert [name for name, service in compose.items() if "build" in service] == ["leafscar"]
    assert {compose[name]["pull_policy"] for name in ("keys", "migrate")} == {"never"}


@pytest.mark.parametrize(
    "option",
    [
        "replica=2",
        "checkpoints.url=bucket",
        "oidc.clientId=console",
        "ingress.enabled=true",
        "httpService.type=LoadBalancer,secrets.tls=",
    ],
)
def test_the_chart_refuses_a_value_that_would_do_nothing_or_fail_later(option):
    with pytest.raises(subprocess.CalledProcessError) as refused:
        rendered("--set", option)
    assert option.partition("=")[0].rpartition(".")[2] in refused.value.stderr


@pytest.mark.parametrize("values", [None, "", OUTSIDE_SERVICES])
def test_kubernetes_gives_the_service_settings_that_it_accepts(manifests, values):
    objects = list(yaml.safe_load_all(manifests if values is None else rendered("--set", values)))
    [shared] = [each["data"] for each in objects if each["kind"] == "ConfigMap"]
    [pod] = [
        each["spec"]["template"]
        for each in objects
        if (each["kind"], each["metadata"]["name"]) == ("Deployment", "leafscar")
    ]
    [container] = pod["spec"]["containers"]
    given = [
        each
        for each in container["env"]
        if not each.get("valueFrom", {}).get("secretKeyRef", {}).get("optional")
    ]
    settings = settings_of(shared | {each["name"]: each.get("value", SECRET) for each in given})
    assert {
        each["name"].removeprefix("LEAFSCAR_").lower()
        for each in container["env"]
        if "LEAFSCAR" in each["name"]
    } <= Settings.model_fields.keys()
    assert (settings.checkpoint_dir is None, settings.max_tokens) == (
        (True, 2_000_000) if values else (False, 0)
    )
    mounts = [each["mountPath"] for each in container["volumeMounts"]]
    assert all(any(path.is_relative_to(mount) for mount in mounts) for path in files_of(settings))
    ports = {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in container["ports"]}
    assert ports == {
        "grpc": settings.listen,
        "web": settings.http_listen,
        "metrics": settings.metrics_listen,
    }
    assert settings.tls_cert_file or values


@pytest.mark.parametrize(("tls", "scheme"), [("leafscar-tls", "HTTPS"), ("", "HTTP")])
def test_the_kubelet_and_load_balancers_are_pointed_at_the_health_path(tls, scheme, tmp_path):
    ingress = "ingress.enabled=true,httpUrl=https://leafscar.example.com:8443/,ingress.annotations.ours=kept"
    (file := tmp_path / "all.yaml").write_text(rendered("--set", f"secrets.tls={tls},{ingress}"))
    output(Path(sys.executable).with_name("kubernetes-validate"), "--strict", file)
    objects = {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(file.read_text())
    }
    [container] = objects["Deployment", "leafscar"]["spec"]["template"]["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"] == {"port": "web", "path": "/healthz", "scheme": scheme}
    assert "healthz" not in str([container["startupProbe"], container["livenessProbe"]])
    service, ingress = objects["Service", "leafscar-http"], objects["Ingress", "leafscar"]
    annotations = service["metadata"]["annotations"] | ingress["metadata"]["annotations"]
    assert {value for name, value in annotations.items() if name.endswith("path")} == {"/healthz"}
    assert {value.upper() for name, value in annotations.items() if name.endswith("protocol")} == {scheme}
    [rule], [port] = ingress["spec"]["rules"], service["spec"]["ports"]
    assert (rule["host"], annotations["ours"]) == ("leafscar.example.com", "kept")
    assert {each["path"]: each["backend"]["service"] for each in rule["http"]["paths"]} == {
        path: {"name": f"leafscar-{name}", "port": {"name": port["name"]}}
        for path, name in (("/", "http"), ("/corpora", "intake"))
    }


def test_under_mutual_tls_no_probe_needs_a_certificate():
    assert "path: /healthz, scheme" not in rendered(
        "--set", "settings.LEAFSCAR_TLS_CLIENT_CA_FILE=/etc/leafscar/ca/clients.crt"
    )


def test_vllm_is_served_as_the_docs_say_with_room_for_the_window(compose, pods):
    [container] = pods["vllm"]["containers"]
    assert container["args"] == compose["vllm"]["command"]
    assert all(argument in (ROOT / "docs" / "models.md").read_text() for argument in container["args"])
    window = int(dict(each.partition("=")[::2] for each in container["args"])["--max-model-len"])
    assert window >= Settings.model_fields["budget_window"].default
    assert install.VLLM in (ROOT / "pyproject.toml").read_text()
    assert (
        container["image"]
        == compose["vllm"]["image"]
        == f"vllm/vllm-openai:v{install.VLLM.partition('==')[2]}"
    )
