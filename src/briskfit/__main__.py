"""`python -m briskfit` is the `briskfit` command."""

from briskfit.cli import main

main()
