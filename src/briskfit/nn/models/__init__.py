"""The classes of models. Each adds one job to the last: `Network`, `Runnable`, `Predictor`,
`Supervised`, `Saved`, `Trainable`, `Model` and `Sequential`.
"""
