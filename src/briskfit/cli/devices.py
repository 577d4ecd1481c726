"""`briskfit devices`: what can be passed as `device` on this machine."""

from __future__ import annotations

import typer

from briskfit import backends
from briskfit.errors import DeviceError


def devices() -> None:
    """List the devices that work here, each with its adapter's name."""
    # The other commands should not pay for loading a back end.
    from briskfit.backends.webgpu.adapters import find_adapters

    rows = [("device", "kind", "float64", "adapter")]
    rows += [(x.name, x.kind, "yes" if x.float64 else "no", x.adapter) for x in backends.devices()]
    for row in rows:
        typer.echo("{:<10}{:<16}{:<9}{}".format(*row))
    try:
        find_adapters()
    except DeviceError as error:
        typer.echo(f"\n{error}")
