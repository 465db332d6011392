"""Reading from a store that takes 30 ms to answer.

The store is a bare range server in another process, since a real one behind a proxy would use more of a small
machine than the reader does.
"""

import asyncio
import json
import multiprocessing
import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import tokbin
from benchmarks.harness import ROOT, loopback
from benchmarks.harness.rounds import summary
from benchmarks.harness.tables import figure, print_table
from benchmarks.read import data

DELAY = 0.03
BLOCK = 2048
CORPUS = "s3://corpus"
MANY = {f"part{number}": 1 for number in range(200)}


def _serve(listener: socket.socket, folder: Path, totals: Any) -> None:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                await asyncio.sleep(DELAY)
                with (folder / head.split()[1].lstrip("/")).open("rb") as file:
                    size = os.fstat(file.fileno()).st_size
                    span = re.search(r"Range: bytes=(\d+)-(\d+)", head)
                    first, last = map(int, span.groups()) if span else (0, size - 1)
                    body = os.pread(file.fileno(), last + 1 - first, first)
                totals[:] = totals[0] + 1, totals[1] + len(body)
                writer.write(
                    f'HTTP/1.1 {206 if span else 200} OK\r\nETag: "0"\r\nContent-Length: {len(body)}\r\n'
                    f"Content-Range: bytes {first}-{last}/{size}\r\n\r\n".encode()
                    + body
                )

    async def main() -> None:
        await (await asyncio.start_server(answer, sock=listener, backlog=256)).serve_forever()

    asyncio.run(main())


@contextmanager
def _store(folder: Path) -> Iterator[Any]:
    """Gives the running totals of requests and bytes."""
    context = multiprocessing.get_context("fork")
    totals = context.Array("q", 2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = context.Process(target=_serve, args=(listener, folder, totals))
        server.start()
        os.environ |= {name: value for name, value in loopback.environment(folder).items() if "AWS" in name}
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield totals
    finally:
        server.kill()


def _lay_out(folder: Path) -> None:
    shard = data.write_shard(folder, 1 << 28, sparse=True)
    for name, n_shards in {**MANY, "1B": 4, "54B": 200}.items():
        data.link_source(folder / "corpus" / name, shard, n_shards)
    lines = (json.dumps({"id": f"note-{number}", "text": "the"}) for number in range(20_000))
    (folder / "notes.jsonl").write_text("\n".join(lines))
    tokbin.build(
        folder / "corpus/notes", folder / "notes.jsonl", ROOT / "tests/data/tiny.json", id_field="id"
    )


def _read(mixture: tokbin.Mixture, rows: int, boundaries: bool = False, **options: Any) -> int:
    """Gives the bytes of the batches, of which this rank has 32 rows each."""
    loader = tokbin.Loader(
        mixture, BLOCK, 32 * options.get("world_size", 1), total_steps=rows // 32, **options
    )
    return sum(batch.tokens.nbytes for batch in loader if not boundaries or batch.max_seqlen)


def report(folder: Path, rounds: int) -> None:
    _lay_out(folder)
    with _store(folder) as totals:

        def measure(call: Callable[[], Any]) -> tuple[float, int, int, Any]:
            totals[:], began = (0, 0), time.perf_counter()
            result = call()
            return time.perf_counter() - began, totals[0], totals[1], result

        one, many = (partial(tokbin.Mixture, CORPUS, weights) for weights in ({"54B": 1}, MANY))
        calls = {
            "open 1 source": one,
            "open 200 sources": many,
            "read 992 shuffled rows of 1 source": partial(_read, one(), 992),
            "read 992 shuffled rows of 200 sources": partial(_read, many(), 992),
            "open a source, and find the origins of a row of over 100 documents with ids": lambda: (
                tokbin.Loader(tokbin.read_source(f"{CORPUS}/notes"), 1024, 1).origins(0, 0)[100]
            ),
        }
        rows = []
        for name, call in calls.items():
            runs = [measure(call) for _ in range(rounds)]
            rows.append([name, summary([run[0] for run in runs]), f"{runs[-1][1]:,}"])
        print_table("A store 30 ms away", ["what", "seconds", "requests"], rows)

        rows = []
        for name in ("1B", "54B"):
            for rank, world_size, n_rows in ((0, 1, 32768), (5, 64, 4096)):
                options = {"rank": rank, "world_size": world_size, "shuffle_block": 256}
                plain, bounded = (
                    measure(partial(_read, tokbin.Mixture(CORPUS, {name: 1}), n_rows, boundaries, **options))
                    for boundaries in (False, True)
                )
                cells = [
                    f"{figure(seconds)}, {requests:,}, {sent / used:.2f}"
                    for seconds, requests, sent, used in (plain, bounded)
                ]
                rows.append([f"{name} tokens, rank {rank} of {world_size}, {n_rows:,} rows", *cells])
        title = "shuffle_block=256: seconds, requests, and bytes read for each byte of the batches"
        print_table(title, ["reader", "tokens alone", "with cu_seqlens"], rows)
