"""Benchmarks of the release build. Run them from the repository root with `python3 -m benches`."""
