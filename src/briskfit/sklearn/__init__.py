"""scikit-learn's perceptrons, trained by compiled code."""

from briskfit.extras import needs_extra

with needs_extra("sklearn", "briskfit.sklearn"):
    import sklearn  # noqa: F401

from briskfit.sklearn.classifier import MLPClassifier
from briskfit.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
