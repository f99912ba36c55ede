name: Tests

on:
  push: {branches: [main]}
  pull_request:

permissions: {contents: read}

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: .ci/run

  default-tests:
    strategy:
      fail-fast: false
      matrix: {system: [windows-latest, macos-latest]}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install ".[test]"
      - run: python -m pytest -n 2
