name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        stage: [lint, test, images]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # Tests take the last release from the history.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo env "PATH=$PATH" .ci/run ${{ matrix.stage }}
