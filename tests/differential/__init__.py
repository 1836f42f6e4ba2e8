"""Runs seeded, random queries in pagescan and in DuckDB, and compares their rows."""
