name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends texlive-latex-base
      - run: make test
      - run: make lint
      - run: make docs
      - run: make test-install

  deep:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      - run: make install
      - run: .venv/bin/python -m pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu
      - run: make test-deep

  tables:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      - uses: actions/cache@v5
        with:
          path: |
            datasets/Outex_TC_00010
            datasets/Outex_TC_00012
            datasets/uiuc
          key: data-${{ hashFiles('conf/protocol/outex_*.yaml', 'conf/protocol/uiuc.yaml') }}
      - run: cp -r results "$RUNNER_TEMP/committed"
      - run: make reproduce-tables
      - name: Compare with the committed tables
        run: |
          for table in table1 table2; do
            .venv/bin/python scripts/compare_tables.py "$RUNNER_TEMP/committed/$table.csv" "results/$table.csv"
          done
