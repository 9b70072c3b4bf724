name: Tests

on:
  push:
    branches: [main]
  pull_request:
  # Packages are solved at installation on macOS and Windows, so they can break with no commit.
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  every-check:
    name: Every check (Linux)
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  without-r:
    name: Without R (${{ matrix.os }}, Python ${{ matrix.python }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install ".[test]"
      - run: logitree demo --engine numpy
      - run: pytest --without-r -n 2

  with-r:
    name: With R (${{ matrix.os }})
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Keep R under a name with a space, as many Windows users will
        if: runner.os == 'Windows'
        run: printf 'LOGITREE_HOME=%s\\user name\n' "$LOCALAPPDATA" >> "$GITHUB_ENV"
      - run: pip install ".[test]"
      - run: logitree setup
      - run: logitree doctor
      - run: pytest -n 2
