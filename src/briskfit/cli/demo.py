"""`briskfit demo`: a first model, on data that comes with the package."""

from __future__ import annotations

import time
from importlib import resources
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import briskfit as bf
from briskfit import layers

_BATCH_SIZE = 32


def load_digits() -> tuple[NDArray[Any], NDArray[Any]]:
    """1,797 images of 8 × 8 values from 0 to 16, and their labels. data/README.md gives credit."""
    with (resources.files("briskfit.cli") / "data" / "digits.npz").open("rb") as file:
        arrays = np.load(file)
        return arrays["images"], arrays["labels"]


def demo(
    epochs: Annotated[int, typer.Option(min=2, help="Passes over the training images.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="For the first weights and the shuffling.")] = 0,
) -> None:
    """Train a small network on handwritten digits; print its accuracy and its speed."""
    # The other commands should not pay for this import.
    from rich.console import Console

    say = Console(highlight=False, soft_wrap=True).print
    images, labels = load_digits()
    held_out = np.arange(len(images)) % 5 == 0
    x, y = images[~held_out], labels[~held_out]
    say(f"Training a 64-128-10 network on {len(x):,} handwritten digits, {_BATCH_SIZE} at a time.")
    say("Data: E. Alpaydin and C. Kaynak, UCI Machine Learning Repository.", style="dim")

    model = bf.Sequential(
        [
            layers.Rescaling(1 / 16),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ],
        seed=seed,
    )
    model.compile(optimizer="adam", loss="sparse_categorical_crossentropy")

    def seconds_to_train(count: int) -> float:
        start = time.perf_counter()
        model.fit(x, y, epochs=count, batch_size=_BATCH_SIZE, verbose=0)
        return time.perf_counter() - start

    say(f"First epoch: {seconds_to_train(1):.2f} s, with compiling or loading the native code")
    seconds = seconds_to_train(epochs - 1)
    rate = len(x) * (epochs - 1) / seconds
    say(f"The other {epochs - 1}: {seconds:.2f} s, [bold]{rate:,.0f} samples per second[/]")
    accuracy = np.mean(model.predict(images[held_out]).argmax(axis=1) == labels[held_out])
    say(f"Test accuracy: [bold]{accuracy:.1%}[/] on {held_out.sum()} held-out images")
