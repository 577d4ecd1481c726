"""Races briskfit against other libraries. Run `python -m benchmarks --help`."""
