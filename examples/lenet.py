"""Train LeNet on MNIST, and save a picture of its curves.

    python examples/lenet.py mnist.npz [curves.png]

The file holds x_train, y_train, x_test and y_test, as does the one that Keras downloads.
"""

import argparse

import numpy as np

import briskfit as bf
from briskfit import layers


def train(path: str, seed: int = 0) -> bf.History:
    with np.load(path) as data:
        # The pixels stay bytes: each batch is cast and scaled as it is read.
        x_train, x_test = data["x_train"][..., None], data["x_test"][..., None]
        y_train, y_test = data["y_train"], data["y_test"]

    model = bf.Sequential(
        [
            bf.Input((28, 28, 1)),
            layers.Rescaling(1 / 255),
            layers.Conv2D(6, 5, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(16, 5, activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(120, activation="relu"),
            layers.Dense(84, activation="relu"),
            layers.Dense(10, activation="softmax"),
        ],
        seed=seed,
    )
    model.summary()
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model.fit(x_train, y_train, epochs=5, batch_size=64, validation_data=(x_test, y_test))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train LeNet on MNIST.")
    parser.add_argument("data", help="the path of mnist.npz")
    parser.add_argument("picture", nargs="?", default="lenet.png", help="where to save the curves")
    arguments = parser.parse_args()
    history = train(arguments.data)
    history.plot(arguments.picture)
    accuracy = history.history["val_accuracy"][-1]
    print(f"Test accuracy: {accuracy:.2%}. The curves are in {arguments.picture}.")
