name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: bash .ci/release build 2.13.0
      - name: The tag names the version
        run: test -f "dist/pyg_lib-${GITHUB_REF_NAME#v}.tar.gz"
      - run: bash .ci/release test 2.13.0 -m "not slow"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
