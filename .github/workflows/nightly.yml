name: nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  TARGETS: "tvm.* onnx.* reference.*"
  BUDGET: 20m
  BASELINE: reports/baseline.toml

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: ${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y oclgrind
      - run: pip install --constraint constraints.txt '.[onnx]'
      - uses: actions/cache/restore@v4
        with:
          path: corpus
          key: corpus-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: corpus-${{ matrix.shard }}-
      # This step fails the night. It stops within the sweep, so a quicker runner goes no deeper than the baseline.
      - name: Fuzz
        run: |
          read -ra targets <<< "$TARGETS"
          fusionverify fuzz "${targets[@]}" --examples 120 --time "$BUDGET" --shard "$SHARD/$SHARDS" \
            --baseline "$BASELINE" --out "shards/$SHARD"
      # These compilers have more bugs than the baseline lists. What this step finds goes into the report.
      - name: Search further
        if: ${{ !cancelled() }}
        run: |
          read -ra targets <<< "$TARGETS"
          fusionverify fuzz "${targets[@]}" --time "$BUDGET" --shard "$SHARD/$SHARDS" \
            --baseline "$BASELINE" --corpus corpus --out "shards/$SHARD-further" --exit-zero
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: corpus
          key: corpus-${{ matrix.shard }}-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: shards

  report:
    needs: fuzz
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt .
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge
        run: |
          fusionverify report shards --out merged
          cat merged/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: report
          path: merged
