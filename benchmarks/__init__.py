"""Speed, memory and accuracy benchmarks. `make bench` runs them; see docs/benchmarks.md."""
