"""Errors that both scikit-learn's users and ours would catch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn import exceptions

from briskfit import errors


class NotFittedError(errors.StateError, exceptions.NotFittedError):  # type: ignore[misc]
    """An estimator that was asked to predict before it was fitted."""


class DivergenceError(errors.DivergenceError, ValueError):
    """scikit-learn reports weights that are not finite as a `ValueError`."""


@contextmanager
def our_errors() -> Iterator[None]:
    """Make what scikit-learn's own checks raise a `BriskfitError` too, with the same words."""
    try:
        yield
    except errors.BriskfitError:
        raise
    except exceptions.NotFittedError as error:
        raise NotFittedError(str(error)) from None
    except ValueError as error:
        raise errors.DataError(str(error)) from None
    except TypeError as error:
        raise errors.ArgumentTypeError(str(error)) from None
