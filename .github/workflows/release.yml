# A tag publishes. A run by hand does everything else.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-24.04, platform: linux-x64 }
          - { os: ubuntu-24.04, platform: linux-arm64 }
          - { os: macos-15, platform: darwin-x64 }
          - { os: macos-15, platform: darwin-arm64 }
          - { os: windows-2025, platform: win32-x64 }
    runs-on: ${{ matrix.os }}
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: scripts/release build ${{ matrix.platform }}
      - uses: actions/upload-artifact@v7
        with:
          name: binary-${{ matrix.platform }}
          path: target/packages/binaries

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: binary-*
          merge-multiple: true
          path: target/packages/binaries
      - run: scripts/release pack
      - uses: actions/upload-artifact@v7
        with:
          name: packages
          path: |
            target/packages/archives
            target/packages/npm

  install:
    needs: pack
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: packages
          path: packages
      - if: runner.os == 'Linux'
        run: |
          scripts/install-apt-packages dbus dunst xvfb fonts-dejavu-core
          scripts/install-python-tools
          target/lab/python/bin/pytest -m packages --release-directory=packages
      - run: |
          platform=$(node -p 'process.platform + "-" + process.arch')
          npm install --global --offline ./packages/npm/context-watch-[0-9]* ./packages/npm/*-"$platform"-*
          context-watch setup --dry-run

  # First, and by itself, so that trouble with npm cannot hold the archives back.
  publish-archives:
    if: github.event_name == 'push'
    needs: [test, install]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: packages
      - name: The tag names the version that was built
        run: test -f "npm/context-watch-${GITHUB_REF_NAME#v}.tgz"
      # A second run must get past a release that is out, to reach npm.
      - run: |
          [[ $(gh release view "$GITHUB_REF_NAME" --json isDraft --jq .isDraft 2>/dev/null) == false ]] ||
            gh release create "$GITHUB_REF_NAME" archives/* --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

  # Trusted publishing: npm takes this job's identity in place of a token.
  publish-npm:
    needs: publish-archives
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: packages
      # It brings an npm of 11.5.1 or later, which trusted publishing needs.
      - uses: actions/setup-node@v7
        with:
          node-version: 24
      # npm scans a new version for some minutes. Meanwhile it neither serves it nor takes it again.
      # The launcher waits for that, so that nobody gets it without its binary. A second run skips what is done.
      - run: |
          version=${GITHUB_REF_NAME#v}
          is_served() {
            [[ $(npm view "$(tar -xOf "$1" package/package.json | jq -r .name)@$version" version 2>/dev/null) ]]
          }
          publish() {
            for file; do
              is_served "$file" || npm publish --access public "./$file" 2>&1 | tee said || grep -qi 'cannot publish over' said
            done
            for file; do
              until is_served "$file"; do
                echo "Waiting for npm to serve $file"
                sleep 30
              done
            done
          }
          publish npm/context-watch-[a-z]*
          publish "npm/context-watch-$version.tgz"
