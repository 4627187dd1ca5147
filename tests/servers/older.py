"""The oldest servers that are supported: PostgreSQL 17 and OpenSearch 2.19."""

import os

from leafscar.operations.local import account, packages
from leafscar.operations.local.opensearch import OpenSearch
from leafscar.operations.local.postgres import Postgres


class Postgres17(Postgres):
    @staticmethod
    def binary(name):
        return packages.install(["postgresql 17.*", "pgvector >=0.8"]) / "bin" / name


class OpenSearch2(OpenSearch):
    def _launch(self):
        """It does not run under the Java that comes with it."""
        java = packages.install(["openjdk 17.*"]) / "lib" / "jvm" / "bin" / "java"
        distribution = packages.install(["opensearch==2.19.1"]) / "libexec" / "opensearch"
        self._lay_out(state := account.state_folder(self.folder / "state"), distribution)
        properties = {
            "log4j2.disable.jmx": "true",
            "java.io.tmpdir": state / "tmp",
            "jdk.net.hosts.file": state / "config" / "hosts",
            "opensearch.path.home": state / "home",
            "opensearch.path.conf": state / "config",
        }
        command = [str(java), self._marker, "-Xms400m", "-Xmx400m", "-XX:TieredStopAtLevel=1"]
        command += [f"-D{name}={value}" for name, value in properties.items()]
        command += ["-cp", f"{distribution / 'lib'}/*", "org.opensearch.bootstrap.OpenSearch"]
        self._spawn(command, {"PATH": os.defpath, "LC_ALL": "C.UTF-8"}, state, account.server_identity())
