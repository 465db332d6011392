"""Turn a text corpus into token shards for pretraining, and feed them to GPUs.

Names are imported on first use, so that a trainer loads numpy alone and the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokbin.errors import (
    CompatibilityError as CompatibilityError,
    ConfigError as ConfigError,
    DataError as DataError,
    DataQualityWarning as DataQualityWarning,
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
from tokbin.version import __version__ as __version__

if TYPE_CHECKING:
    from tokbin.inputs.iterables import SkipDocument as SkipDocument, jsonl as jsonl, txt_dir as txt_dir
    from tokbin.manage.dataset import Dataset as Dataset
    from tokbin.manage.doctor import doctor as doctor
    from tokbin.manage.export import export_source as export_source
    from tokbin.manage.inspect import (
        CorpusInfo as CorpusInfo,
        SourceInfo as SourceInfo,
        inspect_corpus as inspect_corpus,
        inspect_source as inspect_source,
    )
    from tokbin.manage.migrate import migrate_source as migrate_source
    from tokbin.manage.packs.pack import pack_source as pack_source
    from tokbin.manage.packs.unpack import unpack_pack as unpack_pack
    from tokbin.manage.remove import clean_source as clean_source, remove_source as remove_source
    from tokbin.manage.repair import repair_source as repair_source
    from tokbin.manage.report import VerifyReport as VerifyReport
    from tokbin.manage.show import show_documents as show_documents
    from tokbin.manage.skipped import skipped_records as skipped_records
    from tokbin.manage.tokenizer_check import check_tokenizer as check_tokenizer
    from tokbin.manage.verify import verify_source as verify_source
    from tokbin.progress import Progress as Progress
    from tokbin.read.batch import Batch as Batch
    from tokbin.read.loader import Loader as Loader
    from tokbin.read.mixture import Mixture as Mixture
    from tokbin.read.origins import Origin as Origin
    from tokbin.read.source import Source as Source, read_source as read_source
    from tokbin.tokenizer.api.decoding import DecodeStream as DecodeStream
    from tokbin.tokenizer.api.encoding import Encoding as Encoding
    from tokbin.tokenizer.api.tokenizer import Tokenizer as Tokenizer
    from tokbin.vocab.train import TrainResult as TrainResult, train_tokenizer as train_tokenizer
    from tokbin.write.driver import build as build
    from tokbin.write.estimate import Estimate as Estimate
    from tokbin.write.result import WriteResult as WriteResult, WriteStats as WriteStats
    from tokbin.write.stream.config import ErrorPolicy as ErrorPolicy, WriterConfig as WriterConfig
    from tokbin.write.stream.writer import StreamWriter as StreamWriter

_MODULES = {
    "inputs.iterables": ["SkipDocument", "jsonl", "txt_dir"],
    "manage.dataset": ["Dataset"],
    "manage.doctor": ["doctor"],
    "manage.export": ["export_source"],
    "manage.inspect": ["CorpusInfo", "SourceInfo", "inspect_corpus", "inspect_source"],
    "manage.migrate": ["migrate_source"],
    "manage.packs.pack": ["pack_source"],
    "manage.packs.unpack": ["unpack_pack"],
    "manage.remove": ["clean_source", "remove_source"],
    "manage.repair": ["repair_source"],
    "manage.report": ["VerifyReport"],
    "manage.show": ["show_documents"],
    "manage.skipped": ["skipped_records"],
    "manage.tokenizer_check": ["check_tokenizer"],
    "manage.verify": ["verify_source"],
    "progress": ["Progress"],
    "read.batch": ["Batch"],
    "read.loader": ["Loader"],
    "read.mixture": ["Mixture"],
    "read.origins": ["Origin"],
    "read.source": ["Source", "read_source"],
    "tokenizer.api.decoding": ["DecodeStream"],
    "tokenizer.api.encoding": ["Encoding"],
    "tokenizer.api.tokenizer": ["Tokenizer"],
    "vocab.train": ["TrainResult", "train_tokenizer"],
    "write.stream.config": ["ErrorPolicy", "WriterConfig"],
    "write.driver": ["build"],
    "write.estimate": ["Estimate"],
    "write.result": ["WriteResult", "WriteStats"],
    "write.stream.writer": ["StreamWriter"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tokbin' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"tokbin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
