"""SeaweedFS on loopback, behind a relay that makes it as far away as a cloud's store."""

import asyncio
import json
import multiprocessing
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import fs

KEY, SECRET, REGION = "id", "secret", "us-east-1"
LATENCY = 0.030


async def _pump(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float) -> None:
    with suppress(OSError):
        while data := await source.read(1 << 20):
            await asyncio.sleep(delay)
            target.write(data)
            await target.drain()
    target.close()


def _relay(listener: socket.socket, port: int) -> None:
    """Each request waits, and its answer then comes at full speed."""

    async def converse(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_store, to_store = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(_pump(from_client, to_store, LATENCY), _pump(from_store, to_client, 0))

    async def serve() -> None:
        await (await asyncio.start_server(converse, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(serve())


def _start(scratch: Path, stack: ExitStack) -> int:
    """Returns the port for S3."""
    identity = {"name": "bench", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (scratch / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{name}.port{kind}" for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    command = ["weed", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-filer"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024", "-volume.max=40"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    process = subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return int(ports["s3.port"])


def _upload(port: int, folder: Path) -> None:
    store = fs.S3FileSystem(
        endpoint_override=f"http://127.0.0.1:{port}", access_key=KEY, secret_key=SECRET, region=REGION
    )
    for _ in range(120):
        with suppress(OSError), store.open_output_stream("lake/ready") as stream:
            stream.write(bytes(1 << 20))
            break
        time.sleep(0.5)
    for path in folder.rglob("*.parquet"):
        with store.open_output_stream(f"lake/{folder.name}/{path.name}") as stream:
            stream.write(path.read_bytes())


@contextmanager
def distant(folder: Path) -> Iterator[dict[str, str]]:
    """Serves the folder as s3://lake/NAME/, and gives the variables that lead there."""
    with ExitStack() as stack:
        port = _start(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        _upload(port, folder)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        relay = multiprocessing.get_context("spawn").Process(target=_relay, args=(listener, port))
        relay.start()
        stack.callback(relay.kill)
        yield {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
