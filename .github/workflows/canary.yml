# The clients ship almost daily, and none of what we rely on in them is a stable interface.
name: Canary

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  newest-client:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
      PYTEST: target/lab/python/bin/pytest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v7
        with:
          node-version: 22
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo build --locked --release
      - run: scripts/install-python-tools
      # Ubuntu lets only root make the network namespace that the client runs in.
      - run: sudo env "PATH=$PATH" "$PYTEST" tests/e2e/test_claude_configurations.py -m "" --claude-version=latest
      - if: ${{ !cancelled() }}
        run: |
          scripts/install-apt-packages dbus dunst xvfb fonts-dejavu-core
          sudo env "PATH=$PATH" "$PYTEST" tests/e2e/test_codex.py --codex-version=latest
      - if: ${{ !cancelled() }}
        run: sudo env "PATH=$PATH" "$PYTEST" tests/e2e/test_side_requests.py --claude-version=latest
      - if: ${{ !cancelled() }}
        run: sudo env "PATH=$PATH" "$PYTEST" tests/e2e/test_compaction_wait.py --claude-version=latest
      # The oldest client that is known to run the module.
      - if: ${{ !cancelled() }}
        run: sudo env "PATH=$PATH" "$PYTEST" tests/e2e/test_side_requests.py --claude-version=2.1.328
