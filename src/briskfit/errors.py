"""Every error is a `BriskfitError`, and also the built-in that callers would expect."""


class BriskfitError(Exception):
    """The base of every error that briskfit raises."""


class ShapeError(BriskfitError, ValueError):
    """Arrays whose shapes do not fit the model or each other."""


class DataError(BriskfitError, ValueError):
    """Values that cannot be used: NaN, a label out of range, no rows."""


class ArgumentError(BriskfitError, ValueError):
    """An argument with a value that is not allowed."""


class ArgumentTypeError(BriskfitError, TypeError):
    """An argument of the wrong type, or one that is not supported."""


class IndexingError(BriskfitError, IndexError):
    """An index outside a traced array."""


class TraceError(BriskfitError, TypeError):
    """Python code that the tracer cannot follow."""


class StateError(BriskfitError, RuntimeError):
    """A call made too early, such as `fit` before `compile`."""


class DependencyError(BriskfitError, ImportError):
    """An optional package that is needed but not installed."""


class DeviceError(BriskfitError, RuntimeError):
    """A device that is missing or has failed."""


class LimitError(BriskfitError, MemoryError):
    """A job that needs more than a stated limit, or than the machine has."""


class DivergenceError(BriskfitError, FloatingPointError):
    """A loss or an update stopped being finite."""


class FileFormatError(BriskfitError, ValueError):
    """A file that is damaged, of another kind, or of a later version."""


class FileAccessError(BriskfitError, OSError):
    """A file that cannot be read or written."""


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file or folder that does not exist."""


class ExistingFileError(FileAccessError, FileExistsError):
    """A file that is there already, and was not to be replaced."""
