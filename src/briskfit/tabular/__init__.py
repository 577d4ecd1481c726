"""Models that take raw tables: the choice of features, their encoding, training and scores."""

#: Where a network's `extras` keep the preprocessing, and the record of its training.
PREPROCESSING, TRAINING = "briskfit.preprocessing", "briskfit.training"
