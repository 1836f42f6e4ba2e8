"""A cluster on hosts of its own, under load and faults. `scripts/test-soak` runs it."""
