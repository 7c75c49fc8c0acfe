"""The benchmarks: `python3 -m benches --help`. The method is in docs/performance.md."""
