"""Approximate an image by 100 Voronoi cells, and compare dense with hybrid dual numbers.

    python examples/voronoi.py [voronoi.png] [picture.png]

There are 500 parameters, but a pixel depends on only 10: those of its two nearest cells. Hybrid
duals carry those 10 derivatives, where dense ones carry all 500.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
from matplotlib import colormaps, image
from matplotlib.figure import Figure

import briskfit as bf

CELLS, SIZE = 100, 96


def colour(params, pixel):
    """A cell is (row, column, red, green, blue). Soft edges give its position a gradient."""
    cells = params.reshape(CELLS, 5)
    distances = (cells[:, 0] - pixel[0]) ** 2 + (cells[:, 1] - pixel[1]) ** 2
    nearest = np.argmin(distances)
    second = np.argmin(np.where(np.arange(CELLS) == nearest, np.inf, distances))
    return blend(cells[nearest], cells[second], pixel)


def blend(near, far, pixel):
    def distance(cell):
        return (cell[0] - pixel[0]) ** 2 + (cell[1] - pixel[1]) ** 2

    share = 1 / (1 + np.exp(1500 * (distance(near) - distance(far))))
    return [far[k] + (near[k] - far[k]) * share for k in (2, 3, 4)]


def load(source: str | None) -> np.ndarray:
    """A PNG file, or a sun over hills, as (SIZE, SIZE, 3) values from 0 to 1."""
    if source:
        picture = np.atleast_3d(image.imread(source))[..., :3] * np.ones(3)
        return picture[np.ix_(*[np.linspace(0, n - 1, SIZE, dtype=int) for n in picture.shape[:2]])]
    down, across = np.mgrid[0 : 1 : SIZE * 1j, 0 : 1 : SIZE * 1j]
    picture = colormaps["magma"](0.25 + 0.9 * down)[..., :3]
    picture[np.hypot(down - 0.4, across - 0.6) < 0.18] = 1, 0.95, 0.6
    picture[down > 0.62 + 0.08 * np.sin(9 * across)] = 0.2, 0.3, 0.45
    picture[down > 0.8 + 0.07 * np.cos(6 * across)] = 0.05, 0.15, 0.2
    return picture


def measure(prepare: Callable[[], Callable[[], object]]) -> str:
    """The time of a call that is ready to run, and the memory that a new one takes."""
    work = prepare()
    work()
    began = time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    tracemalloc.start()
    work = prepare()
    work()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds * 1e3:8.1f} ms {most / 1e6:8.2f} MB"


def compare(params: np.ndarray, pixels: np.ndarray, colours: np.ndarray) -> None:
    def compiled(mode: str) -> Callable[[], object]:
        # A new process would have no scratch memory yet, and neither has a new number of pixels.
        rows = len(pixels) - next(fewer)
        trainer = bf.Trainer(colour, params, differentiation=mode)
        return lambda: trainer.gradient(pixels[:rows], colours[:rows])

    def eager(criticality: int) -> Callable[[], object]:
        cells = bf.Dual.variables(params, criticality).reshape(CELLS, 5)
        return lambda: [blend(*cells[pair], pixels[group == i].T) for i, pair in enumerate(pairs)]

    # Outside the compiler, the pixels that share their two cells go through `blend` together.
    nearest = np.argsort(np.sum((params[:, :2] - pixels[:, None]) ** 2, -1))[:, :2]
    pairs, group = np.unique(nearest, axis=0, return_inverse=True)
    fewer = iter(range(len(pixels)))
    for mode in ("dense", "hybrid", "reverse"):
        print(f"Trainer, {mode:<8} {measure(lambda mode=mode: compiled(mode))}  for a gradient")
    for name, criticality in (("dense", 0), ("hybrid", 10)):
        print(f"Dual,    {name:<8} {measure(lambda n=criticality: eager(n))}  for every pixel's")


def main(path: str = "voronoi.png", source: str | None = None) -> None:
    picture = load(source)
    pixels = np.mgrid[0 : 1 : SIZE * 1j, 0 : 1 : SIZE * 1j].reshape(2, -1).T.copy()
    colours = picture.reshape(-1, 3)
    start = np.random.default_rng(0).random((CELLS, 5))
    optimizer = bf.optimizers.Adam(bf.optimizers.schedules.CosineDecay(0.02, 400))
    trainer = bf.Trainer(colour, start, "mse", optimizer, bounds=(0, 1), differentiation="hybrid")
    images = {"picture": picture, "start": trainer.predict(pixels)}
    trainer.fit(pixels, colours, max_steps=400, verbose=True)
    images[f"{CELLS} cells"] = trainer.predict(pixels)

    figure = Figure(figsize=(8, 2.9), layout="constrained")
    for panel, (title, values) in zip(figure.subplots(1, 3), images.items(), strict=True):
        panel.imshow(values.reshape(picture.shape).clip(0, 1))
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)
    compare(trainer.params, pixels, colours)


if __name__ == "__main__":
    main(*sys.argv[1:])
