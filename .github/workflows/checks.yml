name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    name: Linux, every check
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install actionlint
        run: GOBIN="$RUNNER_TEMP/bin" go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
      - name: Allow user namespaces, so that both native backends are tested
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Let root reach the checkout, since the sandbox drops its capabilities
        run: chmod o+x "$HOME"
      - run: sudo --preserve-env=HOME env "PATH=$RUNNER_TEMP/bin:$PATH" bash .ci/run

  tests:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    strategy:
      fail-fast: false
      matrix:
        # Ubuntu as it comes refuses user namespaces, so it tests `seccomp`; macOS tests `seatbelt`.
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
      - run: python3 -m venv .venv && .venv/bin/pip install -e '.[test]'
      - name: Show what this machine enforces, and fail if it cannot deny the network
        run: .venv/bin/stella doctor
      - name: Test what this platform has; the first job is the one that allows no skip
        run: env -u CI .venv/bin/pytest -n auto
