name: Test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 5 1,15 * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    continue-on-error: ${{ matrix.name == 'Pre-releases' }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: Python 3.11 with every extra, python: "3.11", extras: "all,test", flags: --group server }
          - { name: Python 3.12 without torch, python: "3.12", extras: "dask,test", flags: "" }
          - { name: Pre-releases, python: "3.13", extras: "dask,test", flags: --prerelease allow }
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: ${{ matrix.python }}
      - run: pip install uv
      - run: uv pip install --system --torch-backend cpu -e ".[${{ matrix.extras }}]" ${{ matrix.flags }}
      - run: python -m nltk.downloader wordnet
      - run: pytest -n 3 --dist loadgroup

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: "3.11"
      - run: pip install uv
      - run: uv pip install --system --torch-backend cpu -e ".[all]" --group lint
      - run: ruff check . && ruff format --check . && lint-imports && mypy src
