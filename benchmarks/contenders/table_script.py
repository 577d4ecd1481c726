"""What a user of pandas and scikit-learn would write in place of the `briskfit` command.

It imports no more than each job needs, parses with PyArrow, and trains in float32.
"""

import sys

import joblib
import pandas as pd


def train(data: str, target: str, model: str, epochs: str, batch_size: str) -> None:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame = read(data)
    labels = frame.pop(target).to_numpy(object)
    numbers = list(frame.select_dtypes("number"))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype="float32"),
    )
    network = MLPClassifier(
        (128, 64),
        batch_size=int(batch_size),
        learning_rate_init=0.003,
        max_iter=int(epochs),
        early_stopping=True,
        validation_fraction=0.15,
        n_iter_no_change=int(epochs),
        random_state=0,
    )
    # Words as labels would be sorted and compared again at each epoch's validation.
    codes, classes = pd.factorize(labels)
    joblib.dump((make_pipeline(columns, network).fit(frame, codes), classes), model)


def evaluate(model: str, data: str, target: str) -> None:
    (pipeline, classes), frame = joblib.load(model), read(data)
    labels = frame.pop(target).to_numpy(object)
    print((classes[pipeline.predict(frame)] == labels).mean())


def predict(model: str, data: str, out: str) -> None:
    pipeline, classes = joblib.load(model)
    chances = pipeline.predict_proba(read(data))
    result = {"prediction": classes[chances.argmax(1)], "probability": chances.max(1).round(6)}
    pd.DataFrame(result).to_csv(out, index=False)


def read(data: str) -> pd.DataFrame:
    frame = pd.read_csv(data, engine="pyarrow")
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), "float32"))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
