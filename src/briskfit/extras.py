"""Optional packages, and what to tell users who lack one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from briskfit.errors import BriskfitError, DependencyError


@contextmanager
def needs_extra(
    extra: str, purpose: str, error: type[BriskfitError] = DependencyError
) -> Iterator[None]:
    """Wrap the imports of an extra's packages. A failure gives the command that installs them."""
    try:
        yield
    except ImportError as cause:
        package = (cause.name or extra).partition(".")[0]
        raise error(
            f'{purpose} needs {package}. Install it with: pip install "briskfit[{extra}]"'
        ) from cause


def is_lazy(value: Any) -> bool:
    """Whether this is a Dask array, which can be told without importing Dask."""
    return type(value).__module__.startswith("dask.array")
