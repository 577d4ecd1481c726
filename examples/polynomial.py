"""Fit a polynomial by gradient steps, and compare it with the least-squares answer.

python examples/polynomial.py [polynomial.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import briskfit as bf


def main(path: str = "polynomial.png") -> None:
    x = np.linspace(-1, 1, 400)
    y = np.polyval([4, -1, -3, 0.5], x) + np.random.default_rng(0).normal(0, 0.15, x.shape)

    # The model maps the parameters and one sample to its output, just as np.polyval does.
    trainer = bf.Trainer(np.polyval, params=4)
    history = trainer.fit(x, y, verbose=True)
    params, covariance = bf.curve_fit(lambda x, *p: np.polyval(p, x), x, y, p0=np.zeros(4))
    print("Trainer:  ", trainer.params.round(4))
    print("curve_fit:", params.round(4), "±", np.sqrt(np.diag(covariance)).round(4))

    figure = Figure(figsize=(8, 3), layout="constrained")
    curve, costs = figure.subplots(1, 2)
    curve.plot(x, y, ".", color="silver", label="data")
    curve.plot(x, trainer.predict(x), label="fit")
    curve.legend()
    costs.semilogy(history.history["loss"])
    costs.set(xlabel="step", ylabel="mean squared error")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
