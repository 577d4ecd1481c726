"""Models and data that several test files share, so that they also share compiled code."""

import numpy as np

X = np.linspace(-5, 5, 40)
START = [3.0, 0.0, 1.0, 0.0]


def peak(x, height, centre, width, floor):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def line(x, slope, offset):
    return slope * x + offset


def noise(shape, scale=0.05, seed=0):
    return np.random.default_rng(seed).normal(0, scale, shape)


def peaks(*leading, seed=0):
    """Noisy curves of the given leading shape, each with parameters of its own."""
    params = START + np.random.default_rng(seed).uniform(-0.3, 0.3, (*leading, 4))
    return peak(X, *np.moveaxis(params, -1, 0)[..., None]) + noise((*leading, len(X)), seed=seed)


def linear_fit(design, y):
    """The exact least-squares answer, and s²(JᵀJ)⁻¹."""
    params = np.linalg.lstsq(design, y)[0]
    inverse = np.linalg.pinv(design)
    return params, np.sum((design @ params - y) ** 2) / (len(y) - len(params)) * inverse @ inverse.T
