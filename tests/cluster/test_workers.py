"""Two worker processes on loopback give the results of one process, even if one of them dies."""

import itertools
import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import briskfit as bf
from briskfit import layers

X = np.random.default_rng(0).normal(size=(1200, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def client(need, tmp_path_factory):
    distributed, folder = need("distributed"), tmp_path_factory.mktemp("cluster")
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=folder,
        env={"BRISKFIT_CACHE_DIR": str(folder / "compiled")},
        silence_logs=50,
    )
    # Else the cluster gives up a worker that happens to be restarting 15 s after its first death.
    patience = need("dask").config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, cluster, distributed.Client(cluster) as connected:
        yield connected


@pytest.fixture(params=["calm", "killed"])
def passing(request, client, tmp_path):
    """An identity function for tasks to call. When "killed", its fourth call ends its process."""
    client.wait_for_workers(2, timeout=60)
    home, fatal = os.getpid(), request.param == "killed"

    def through(value):
        if os.getpid() != home:
            for call in range(1000):
                try:
                    os.close(os.open(tmp_path / f"call-{call}", os.O_CREAT | os.O_EXCL))
                    break
                except FileExistsError:
                    continue
            if fatal and call == 3:
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return value

    yield through
    assert (tmp_path / "call-4").exists()
    assert (tmp_path / "killed").exists() == fatal


def test_predict(passing, need):
    scale = np.arange(16)
    hidden = [layers.Dense(16, "relu"), layers.Lambda(lambda x: np.sin(x * scale))]
    model = bf.Sequential([*hidden, layers.Dense(3, "softmax")], seed=0).compile("adam", "mse")
    model.fit(X, X[:, :3], verbose=0)
    x = need("dask.array").from_array(X, chunks=(100, 6)).map_blocks(passing, meta=X[:0])
    assert_array_equal(model.predict(x).compute(), model.predict(X))


def test_fit_many(passing, need):
    def decay(t, height, rate):
        return height * np.exp(-rate * t)

    t = np.linspace(0, 3, 6)
    curves = decay(t, 2 + np.tanh(X[:, :1]), 1 + np.tanh(X[:, 1:2]) / 2) + X / 100
    curves[7] = np.nan
    lazy = (
        need("dask.array").from_array(curves, chunks=(100, 6)).map_blocks(passing, meta=curves[:0])
    )
    found = need("dask").compute(*bf.fit_many(decay, t, lazy, p0=[1, 1]))
    expected = bf.fit_many(decay, t, curves, p0=[1, 1])
    assert expected.converged.sum() == len(curves) - 1
    for actual, wanted in zip(found, expected, strict=True):
        assert_array_equal(actual, wanted)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    ("passing", "broadcast"), [("calm", False), ("killed", True)], indirect=["passing"]
)
def test_a_search_through_joblib(passing, broadcast, client, need):
    joblib, selection = need("joblib"), need("sklearn.model_selection")
    estimator = need("briskfit.sklearn").MLPClassifier((8,), max_iter=5, random_state=0)
    y = X[:, :3].argmax(1)
    folds = list(selection.StratifiedKFold(3).split(X, y))

    def scoring(fitted, *held):
        return passing(-fitted.loss_ + fitted.score(*held))

    def scores(jobs):
        grid = {"alpha": [0, 1], "learning_rate_init": [0.003, 0.03]}
        search = selection.GridSearchCV(estimator, grid, scoring=scoring, cv=folds, n_jobs=jobs)
        return search.fit(X, y).cv_results_["mean_test_score"]

    # Left to itself, joblib puts each array on one worker, with which it would be lost.
    everywhere = [X, y, *itertools.chain(*folds)] if broadcast else None
    client.amm.stop()  # It would delete the copies.
    with joblib.parallel_config(backend="dask", scatter=everywhere):
        found = scores(-1)
    assert len(set(found)) == 4
    assert_array_equal(found, scores(None))
