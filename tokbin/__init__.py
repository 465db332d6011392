"""Turn a text corpus into token shards for pretraining, and feed them to GPUs.

Names are imported on first use, so that a trainer loads numpy alone and the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokbin.errors import (
    CompatibilityError as CompatibilityError,
    ConfigError as ConfigError,
    DataError as DataError,
    DependencyError as DependencyError,
    ExecutionError as ExecutionError,
    FormatError as FormatError,
    IntegrityError as IntegrityError,
    Issue as Issue,
    OutOfRangeError as OutOfRangeError,
    ResumeError as ResumeError,
    StorageError as StorageError,
    TokbinError as TokbinError,
)

if TYPE_CHECKING:
    from tokbin.progress import Progress as Progress
    from tokbin.read.batch import Batch as Batch
    from tokbin.read.loader import Loader as Loader
    from tokbin.read.mixture import Mixture as Mixture
    from tokbin.read.origins import Origin as Origin
    from tokbin.read.source import Source as Source, read_source as read_source
    from tokbin.write.driver import build as build
    from tokbin.write.result import WriteResult as WriteResult, WriteStats as WriteStats

__version__ = "0.2.0"

_MODULES = {
    "progress": ["Progress"],
    "read.batch": ["Batch"],
    "read.loader": ["Loader"],
    "read.mixture": ["Mixture"],
    "read.origins": ["Origin"],
    "read.source": ["Source", "read_source"],
    "write.driver": ["build"],
    "write.result": ["WriteResult", "WriteStats"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokbin' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tokbin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
