"""How long a second sync of unchanged files takes, beside the time to read them.

    python -m benchmarks.resync [--files 10000] [STORE...]

The files are generated: in equal parts a PDF of three pages, a DOCX, an HTML page and a text file. "Reading" is
`read_paths` alone on all cores, with no service. A sync is the whole `leafscar ingest --sync` command, with a manifest.
Vectors are synthetic and chunks are large, which only shortens the first sync.
"""

import asyncio
import io
import os
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import boto3
import docx
from reportlab.pdfgen.canvas import Canvas

from benchmarks.neighbours import parts, prose
from benchmarks.retrieval import stage
from tests.support import custodians, shares
from tests.support.cli import PROCESS, leafscar

READ = "import sys; from leafscar.readers import read_paths; print(sum(1 for _ in read_paths(sys.argv[1])))"


def content(number):
    pages, file = [prose(1500, f"{number} {page}") for page in range(3)], io.BytesIO()
    match number % 4:
        case 0:
            canvas = Canvas(file)
            for page in pages:
                for at, line in enumerate(textwrap.wrap(page, 80)):
                    canvas.drawString(60, 780 - 14 * at, line)
                canvas.showPage()
            canvas.save()
            return "pdf", file.getvalue()
        case 1:
            document = docx.Document()
            for page in pages:
                document.add_paragraph(page)
            document.save(file)
            return "docx", file.getvalue()
        case 2:
            return "html", "".join(f"<p>{page}</p>" for page in pages).encode()
    return "txt", "\n\n".join(pages).encode()


def generate(folder, count):
    rows = ["path,readers,matter"]
    for number in range(count):
        extension, data = content(number)
        (path := folder / f"matter-{number % 100}" / f"{number}.{extension}").parent.mkdir(exist_ok=True)
        path.write_bytes(data)
        rows.append(f"{path.relative_to(folder)},team-{number % 100},{number % 100}")
    return "\n".join(rows)


@contextmanager
def bucket(scratch, folder):
    with custodians.minio(scratch) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        s3 = boto3.client("s3")
        s3.create_bucket(Bucket="firm")
        for path in folder.glob("*/*"):
            s3.put_object(Bucket="firm", Key=str(path.relative_to(folder)), Body=path.read_bytes())
        yield "s3://firm"


STORES = {
    "local": lambda scratch, folder: nullcontext(str(folder)),
    "s3": bucket,
    "smb": lambda scratch, folder: shares.samba(scratch / "samba", folder),
}


async def timed(admin, *arguments, program=PROCESS):
    began = time.perf_counter()
    done = await leafscar(admin, *arguments, program=program)
    return time.perf_counter() - began, done.out.strip()


async def main(arguments):
    os.environ |= custodians.AWS | shares.LOGIN
    with stage.servers(arguments.keep) as servers, tempfile.TemporaryDirectory() as temporary:
        (folder := (scratch := Path(temporary)) / "files").mkdir()
        (manifest := scratch / "files.csv").write_text(generate(folder, arguments.files))
        stage.row("Store", "Reading, s", "First sync, s", "Second sync, s", "Second sync / reading")
        async with stage.replica(servers, parts) as admin:
            for name in arguments.stores or STORES:
                with STORES[name](scratch, folder) as url:
                    line = "ingest", name, url, "--manifest", manifest, "--sync", "--chunk-tokens", "2048"
                    first, _ = await timed(admin, *line)
                    reading, count = await timed(None, url, program=(sys.executable, "-c", READ))
                    second, said = await timed(admin, *line)
                    assert said == f"{name}: {int(count):,} unchanged." and int(count) == arguments.files, (
                        said
                    )
                    stage.row(name, reading, first, second, f"{second / reading:.3f}")


if __name__ == "__main__":
    parser = stage.parser(__doc__)
    parser.add_argument("stores", nargs="*", help=f"any of {', '.join(STORES)}")
    parser.add_argument("--files", type=int, default=10_000)
    asyncio.run(main(parser.parse_args()))
