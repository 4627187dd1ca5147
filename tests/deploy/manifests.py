"""The plain manifests are made from the chart. After a change to that, run: python -m tests.deploy.manifests"""

import subprocess
from pathlib import Path

from tests.servers import install

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART, PLAIN = DEPLOY / "helm" / "leafscar", DEPLOY / "kubernetes" / "manifests.yaml"
OUTSIDE_SERVICES = (
    "checkpoints.url=s3://proof/leafscar,checkpoints.lockDays=2555,secrets.tls=,secrets.ca=,"
    "oidc.issuer=https://login.example.com,oidc.clientId=console,httpUrl=https://leafscar.example.com,"
    "ingress.enabled=true,settings.LEAFSCAR_MAX_TOKENS=2000000"
)


def rendered(*options):
    command = [install.tool("helm"), "template", "leafscar", CHART, *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def plain():
    """Without the settings, which kustomize makes."""
    parts = [f"--show-only=templates/{name}.yaml" for name in ("intake", "migrate", "service", "vllm")]
    heading = "# Made from deploy/helm/leafscar, by `python -m tests.deploy.manifests`.\n"
    return heading + rendered("--set=vllm.enabled=true,vllm.name=vllm", *parts).rstrip() + "\n"


if __name__ == "__main__":
    PLAIN.write_text(plain())
