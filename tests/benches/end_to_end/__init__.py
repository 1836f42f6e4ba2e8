"""End-to-end benchmarks. `docs/performance.md` gives their method."""
