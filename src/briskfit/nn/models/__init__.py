"""The classes of models. Each adds one job to the last: `Network`, `Predictor`, `Supervised`,
`Saved`, `Trainable`, `Model` and `Sequential`.
"""
