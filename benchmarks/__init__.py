"""Each module here that has a `rows()` function is a scenario of `python -m benchmarks`."""
