"""One program a contender, each run in its own process and venv with a `Job` as its argument."""
