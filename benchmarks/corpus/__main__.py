"""Build the benchmark corpus from Debian packages, or from your own files."""

import argparse
import sys
from pathlib import Path

from benchmarks import corpus
from benchmarks.corpus import default_parts, user_files
from benchmarks.harness import MB, BenchmarkError, say
from benchmarks.harness.tables import figure, print_table


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument(
        "--from",
        dest="files",
        nargs="+",
        type=Path,
        help="JSONL or text files, plain or gzip, or folders of them, to use in place of the packages",
    )
    parser.add_argument("--field", default="text", help="the key of the text in your JSONL files")
    parser.add_argument("--out", type=Path, default=corpus.DEFAULT_FOLDER, help="the folder to write")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    if arguments.files:
        sources = {"user": user_files.documents(arguments.files, arguments.field)}
    else:
        sources = {name: read() for name, read in default_parts.PARTS.items()}

    parts = []
    for name, documents in sources.items():
        say(f"writing {name}")
        parts.append(corpus.write_part(arguments.out / f"{name}.jsonl", documents))
    corpus.write_index(arguments.out, parts)
    rows = [[part.name, f"{part.n_docs:,}", figure(part.n_text_bytes / MB)] for part in parts]
    print_table("The corpus", ["part", "documents", "MB of text"], rows)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
