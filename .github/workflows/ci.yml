name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm  # warnings are errors, so the compiler is fixed
      options: --init --shm-size=4g  # the tests kill processes, which something must reap; Ray wants /dev/shm
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3  # with which .ci/run installs SeaweedFS
        with:
          init-shell: none
      - run: .ci/run

  installs:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3  # with which make installs the newest Python
        with:
          init-shell: none
      - run: make test-installs

  # These are kept with the run and published nowhere: tokbin on PyPI is another project.
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz
          if-no-files-found: error

  wheels:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: pipx run cibuildwheel==4.4.0  # set up in pyproject.toml
      - uses: actions/upload-artifact@v6
        with:
          name: wheels-${{ runner.arch }}
          path: wheelhouse/*.whl
          if-no-files-found: error
