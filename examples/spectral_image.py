"""Fit a peak to the spectrum in each pixel of an image, and draw a map of each parameter.

python examples/spectral_image.py [spectral_image.png]
"""

import sys
import time

import numpy as np
from matplotlib.figure import Figure

import briskfit as bf


def line(wavelength, height, centre, width, floor):
    return height * np.exp(-0.5 * ((wavelength - centre) / width) ** 2) + floor


def observe(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Photon counts from a rotating disc, whose line is shifted by its speed."""
    down, across = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j][..., None]
    radius = np.hypot(across, 1.4 * down)
    wavelength = np.linspace(650, 662, 64)
    centre = 656 + 1.2 * np.tanh(4 * radius) * across / (radius + 1e-9)
    width = 0.7 + 0.6 * np.exp(-8 * radius**2)
    rate = line(wavelength, 30 + 300 * np.exp(-2 * radius), centre, width, 10)
    return wavelength, np.random.default_rng(0).poisson(rate)


def main(path: str = "spectral_image.png") -> None:
    wavelength, counts = observe(256)
    began = time.perf_counter()
    fits = bf.fit_many(
        line, wavelength, counts, p0=[100, 656, 1, 10], bounds=(0, np.inf), loss="poisson"
    )
    seconds = time.perf_counter() - began
    print(f"{fits.converged.sum()} of {fits.converged.size} fits converged in {seconds:.2f} s.")

    maps = dict(zip(("height", "centre", "width"), np.moveaxis(fits.params, -1, 0), strict=False))
    maps["error of the centre"] = fits.stderr[..., 1]
    figure = Figure(figsize=(10, 2.3), layout="constrained")
    for panel, (title, values) in zip(figure.subplots(1, 4), maps.items(), strict=True):
        figure.colorbar(panel.imshow(values, cmap="RdBu_r" if title == "centre" else "magma"))
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
