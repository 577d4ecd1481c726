"""Tell spam from other text messages, and see what batches of similar lengths save.

    python examples/sms_spam.py sms_spam.tsv

The file is the SMS Spam Collection (Almeida and Gómez Hidalgo, UCI repository): on each line
"ham" or "spam", a tab, and a message.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np

import briskfit as bf
from briskfit import layers

EPOCHS = 5


def read(path: str) -> tuple[list[list[str]], np.ndarray]:
    """Each message's words and punctuation, with every digit as 0, and whether it is spam."""
    rows = [line.split("\t", 1) for line in Path(path).read_text("utf-8").strip().split("\n")]
    texts = [re.sub(r"\d", "0", text.lower()) for _, text in rows]
    words = [re.findall(r"\w+|[^\w\s]", text) for text in texts]
    return words, np.array([label == "spam" for label, _ in rows])


def trial(words: list[list[str]], spam: np.ndarray, sampling: str, seed: int) -> list[float]:
    """Train on four fifths. Return the accuracy on the rest, the efficiency and an epoch's time."""
    test, train = np.split(np.random.default_rng(seed).permutation(len(words)), [len(words) // 5])
    # Token 0 stands for any word that the training messages lack.
    known = sorted({word for row in train for word in words[row]})
    tokens = {word: token for token, word in enumerate(known, 1)}
    x = [np.array([tokens.get(word, 0) for word in message], np.int32) for message in words]

    model = bf.Sequential(
        [
            layers.Embedding(len(tokens) + 1, 32),
            layers.Conv1D(32, 5, padding="same", activation="relu"),
            layers.GlobalMaxPooling1D(),
            layers.Dense(1, activation="sigmoid"),
        ],
        seed=seed,
    )
    model.compile(bf.optimizers.Adam(2e-3), "binary_crossentropy", metrics=["accuracy"])
    messages, config = [x[row] for row in train], bf.BatchConfig(32, sampling=sampling)
    # The first epoch compiles the model, so only the others are timed.
    model.fit(messages, spam[train], batching=config, verbose=0)
    began = time.perf_counter()
    history = model.fit(messages, spam[train], batching=config, epochs=EPOCHS - 1, verbose=0)
    seconds = (time.perf_counter() - began) / (EPOCHS - 1)
    _, accuracy = model.evaluate([x[row] for row in test], spam[test], verbose=0)
    return [accuracy, history.batching.efficiency, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Classify text messages of different lengths.")
    parser.add_argument("data", help="the path of sms_spam.tsv")
    parser.add_argument("--splits", type=int, default=5, help="random fifths to test on")
    arguments = parser.parse_args()
    words, spam = read(arguments.data)
    for sampling in ("shuffle", "bucket"):
        trials = [trial(words, spam, sampling, seed) for seed in range(arguments.splits)]
        accuracy, efficiency, seconds = np.mean(trials, axis=0)
        print(
            f"{sampling:8} accuracy {accuracy:.2%}, padding efficiency {efficiency:.0%}, "
            f"{1000 * seconds:.0f} ms an epoch"
        )
