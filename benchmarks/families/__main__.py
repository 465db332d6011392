"""Make every family's tokenizer.json, and print the paths."""

import sys

from benchmarks.families import FAMILIES
from benchmarks.harness import BenchmarkError

if __name__ == "__main__":
    try:
        for family in FAMILIES.values():
            print(family.path())
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
