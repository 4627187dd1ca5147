"""A first load with its vectors given, on this code beside release 0.2.0, in turns.

    python -m benchmarks.retrieval.first_load BEIR_FOLDER CHECKOUT [--chunks 50000] [--rounds 2]

CHECKOUT is one of 0.2.0 in which `make install` has run. Each load has new servers of its own release's making.
"""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.retrieval import library, scale, stage


def load(python, checkout, sources, chunks):
    """The seconds until the corpus could be searched, and until it also had its HNSW index."""
    command = [python, "-P", library.__file__, sources, chunks // library.CLAUSES]
    variables = os.environ | {"PYTHONPATH": str(checkout), "ORT_DISABLE_TELEMETRY": "1"}
    with subprocess.Popen(map(str, command), stdout=subprocess.PIPE, env=variables, cwd=checkout) as process:
        try:
            return json.loads(process.communicate()[0].splitlines()[-1])
        finally:
            process.send_signal(signal.SIGINT)  # If it still runs, it then stops its servers.


def main(options):
    with stage.stoppable(), tempfile.TemporaryDirectory() as scratch:
        sources, checkout = (
            asyncio.run(scale.sources(options.folder, Path(scratch))),
            options.checkout.resolve(),
        )
        for _ in range(options.rounds):
            _, before = load(checkout / ".venv/bin/python", checkout, sources, options.chunks)
            searchable, whole = load(sys.executable, Path.cwd(), sources, options.chunks)
            stage.row(
                f"0.2.0: {before:.0f} s",
                f"searchable: {searchable:.0f} s, {before / searchable:.2f} times as fast",
                f"with the HNSW index: {whole:.0f} s, {before / whole:.2f} times as fast",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--chunks", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=2)
    main(parser.parse_args())
