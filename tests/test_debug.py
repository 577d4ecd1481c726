import numpy as np

import briskfit as bf
from briskfit import debug, layers


def test_each_stage_of_a_training_step_can_be_shown():
    model = bf.Sequential([layers.Dense(23, activation="tanh")]).compile("sgd", "mse")
    assert debug.programs(model) == []
    model.train_on_batch(np.ones((40, 5)), np.ones((40, 23)))
    (step,) = debug.programs(model)
    assert "float32[rows, 23] = tanh" in str(step)
    assert "# phase 0" in debug.kernels(step) and "= sum over [r0(5)]" in debug.kernels(step)
    assert "kernel0:" in debug.assembly(step)
