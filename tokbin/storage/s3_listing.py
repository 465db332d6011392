"""Listing keys. One prefix's pages come one after another, so a big listing goes by its folders at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeAlias

from tokbin.storage.base import CONCURRENT_CALLS

Item: TypeAlias = dict[str, Any]
Query: TypeAlias = dict[str, str]
ListCall: TypeAlias = Callable[..., dict[str, Any]]

# A folder costs a request. Where a page spans more of them than this, going on page by page is faster.
MOST_FOLDERS_A_PAGE = CONCURRENT_CALLS // 2


def list_objects(call: ListCall, prefix: str, most_slashes: int | None) -> Iterator[Item]:
    """In no set order, and without folder markers. A listing that fits one page takes one request."""

    def is_in_reach(key: str) -> bool:
        return most_slashes is None or key.count("/") <= most_slashes

    def first_query(prefix: str) -> Query:
        return {"Prefix": prefix} if is_in_reach(prefix + "/") else {"Prefix": prefix, "Delimiter": "/"}

    waiting = [first_query(prefix)]
    running: set[Future[tuple[list[Item], list[str], list[Query]]]] = set()
    pool = ThreadPoolExecutor(CONCURRENT_CALLS)
    try:
        while waiting or running:
            while waiting and len(running) < CONCURRENT_CALLS:
                running.add(pool.submit(_page, call, waiting.pop()))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for page in done:
                items, folders, queries = page.result()
                waiting += [first_query(folder) for folder in folders if is_in_reach(folder)] + queries
                yield from (item for item in items if is_in_reach(item["Key"]) and item["Key"][-1] != "/")
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def list_folders(call: ListCall, prefix: str) -> Iterator[str]:
    queries = [{"Prefix": prefix, "Delimiter": "/"}]
    while queries:
        _, folders, queries = _page(call, queries[0])
        yield from folders


def _page(call: ListCall, query: Query) -> tuple[list[Item], list[str], list[Query]]:
    """The page's objects and folders, and the query that goes on from it, if one must."""
    page = call(**query)
    items = page.get("Contents", [])
    folders = [folder["Prefix"] for folder in page.get("CommonPrefixes", ())]
    if not page.get("IsTruncated"):
        return items, folders, []
    if query.keys() == {"Prefix"}:
        names = (item["Key"][len(query["Prefix"]) :] for item in items)
        if 0 < len({name.partition("/")[0] for name in names if "/" in name}) <= MOST_FOLDERS_A_PAGE:
            # Begun anew, since going on from the last key would trust each store's order of keys.
            return [], [], [query | {"Delimiter": "/"}]
    return items, folders, [query | {"ContinuationToken": page["NextContinuationToken"]}]
