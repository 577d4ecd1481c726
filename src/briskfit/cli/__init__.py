"""The `briskfit` command."""


def main() -> None:
    # Typer and rich are slow to import, and only the command needs them.
    from briskfit.cli.application import run

    run()
