"""`fit_many` against SciPy, one curve at a time."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import briskfit as bf
from briskfit.fitting import NotCompiledWarning, Status, pool
from briskfit.graph import primitives
from briskfit.graph.program import ROWS
from briskfit.graph.tracer import trace
from briskfit.graph.vmap import vmap
from briskfit.lowering.boundaries import pieces
from fitting.samples import START, X, line, linear_fit, noise, peak, peaks

pytestmark = pytest.mark.filterwarnings("error")
TIGHT = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}


def assert_agrees(fits, index, expected, share=0.01):
    """To within a share of the standard errors."""
    deviations = np.sqrt(np.diag(expected[1]))
    assert fits.status[index] == Status.CONVERGED
    assert_allclose((fits.params[index] - expected[0]) / deviations, 0, atol=share)
    assert_allclose(fits.stderr[index], deviations, rtol=share)


def assert_same_bits(left, right, index=...):
    for first, second in zip(left, right, strict=True):
        assert_array_equal(first[index], second[index])


@pytest.mark.parametrize(("dtype", "share"), [("float64", 1e-3), ("float32", 1e-2)])
def test_an_image_of_spectra_matches_scipy(dtype, share, optimize):
    curves = peaks(5, 7)
    fits = bf.fit_many(peak, X, curves, START, dtype=dtype)
    assert (fits.params.shape, fits.params.dtype, fits.cost.shape) == ((5, 7, 4), dtype, (5, 7))
    for index in np.ndindex(5, 7):
        expected = optimize.curve_fit(peak, X, curves[index], START, **TIGHT)
        assert_agrees(fits, index, expected, share)
        cost = np.sum((peak(X, *expected[0]) - curves[index]) ** 2) / 2
        assert_allclose(fits.cost[index], cost, rtol=1e-4)


def test_webgpu_gives_what_the_cpu_does(gpu):
    fits = bf.fit_many(peak, X, peaks(70), START, dtype="float32", device="webgpu")
    assert_allclose(fits.params, bf.fit_many(peak, X, peaks(70), START).params, atol=1e-4)


def test_everything_can_differ_from_curve_to_curve(optimize):
    def model(x, height, centre, floor, width, name):
        assert name == "shared"
        return peak(x, height, centre, width, floor)

    random = np.random.default_rng(0)
    x, widths = X + noise((9, len(X))), random.uniform(0.8, 1.2, 9)
    curves, sigma = peaks(9), random.uniform(0.02, 0.1, x.shape)
    mask, starts = random.random(x.shape) < 0.8, np.add([2, 0, 0], noise((9, 3)))
    upper = np.column_stack([random.uniform(2.5, 3.5, 9), np.ones(9), np.ones(9)])
    options = {"absolute_sigma": True, "loss": "soft_l1", "f_scale": 2.0}
    fits = bf.fit_many(
        model, x, np.where(mask, curves, np.nan), starts, args=(widths, "shared"), mask=mask,
        sigma=np.where(mask, sigma, 0), bounds=(-1, upper), **options,
    )  # fmt: skip
    assert 0 < np.sum(fits.params[:, 0] == upper[:, 0]) < 9
    for i, keep in enumerate(mask):
        expected = optimize.curve_fit(
            lambda x, *p, i=i: model(x, *p, widths[i], "shared"), x[i, keep], curves[i, keep],
            starts[i], sigma[i, keep], bounds=(-1, upper[i]), **options, **TIGHT,
        )  # fmt: skip
        assert_agrees(fits, i, expected)


def test_the_poisson_loss_maximises_the_likelihood(optimize):
    counts = np.random.default_rng(0).poisson(peak(X, 20, 0, 1, 1), (4, len(X)))
    fits = bf.fit_many(peak, X, counts, [15, 0.3, 1.2, 2], loss="poisson")
    assert (counts == 0).any()
    for i, y in enumerate(counts):

        def surprise(params, y=y):
            return np.sum(peak(X, *params) - y * np.log(peak(X, *params)))

        best = optimize.minimize(surprise, [20, 0, 1, 1], method="Nelder-Mead", tol=1e-9).x
        slopes = optimize.approx_fprime(best, lambda params: peak(X, *params))
        assert_agrees(fits, i, (best, np.linalg.inv(slopes.T / peak(X, *best) @ slopes)))


def test_a_bad_curve_has_its_own_status_and_leaves_the_others_bits_alone():
    curves, starts = peaks(30), np.tile(START, (30, 1))
    clean = bf.fit_many(peak, X, curves, starts)
    curves[3], curves[4, 7], curves[5] = np.nan, np.inf, 1.5
    starts[6, 1], starts[7, 0] = 550, np.nan
    fits = bf.fit_many(peak, X, curves, starts)
    names = ["BAD_DATA", "BAD_DATA", "UNDETERMINED", "FLAT", "BAD_START"]
    assert [Status(code).name for code in fits.status[3:8]] == names
    assert np.isnan(fits.params[[3, 4, 6, 7]]).all()
    assert not fits.converged[3:8].any()
    assert np.isinf(fits.stderr[5, 1:3]).all()
    assert_same_bits(fits, clean, np.r_[:3, 8:30])
    limited = bf.fit_many(peak, X, curves[:2], START, maxfev=2)
    assert_array_equal(limited[-2:], [[Status.TOO_MANY_EVALUATIONS] * 2, [2, 2]])


def test_a_wild_start_does_not_converge_short_of_the_minimum():
    def decay(x, height, time, floor):
        return height * np.exp(-x / time) + floor

    # Some of these start from a growth by e³⁰. That leaves a tiny radius, or a huge scale for a
    # slope that has since vanished, and either can make a step look as if it had nothing to gain.
    x, starts = np.linspace(0, 5, 64), np.add([3, 1, 0], noise((8000, 3), 1, seed=1))
    fits = bf.fit_many(decay, x, decay(x, 3, 1, 0) + noise((8000, 64)), starts, dtype="float32")
    # The only minimum has a cost near 0.08, and a constant has one near 20.
    assert np.all(fits.cost[fits.converged] < 1)
    assert fits.converged[starts[:, 1] > 0.3].mean() > 0.99


@pytest.mark.parametrize("count", [1, 6, 7])
def test_few_and_many_parameters_give_the_exact_linear_fit(count):
    design, curves = noise((count, 30), 1), noise((3, 30), 1, seed=1)
    fits = bf.fit_many(lambda x, *p: np.stack(p) @ x, tuple(design), curves, np.ones(count))
    assert_agrees(fits, 2, linear_fit(design.T, curves[2]), 1e-7)


def test_results_do_not_depend_on_blocks_order_threads_or_strides(monkeypatch):
    curves = peaks(20, 15)
    starts = START + noise((20, 15, 4), 0.5)
    fits = bf.fit_many(peak, X, curves, starts)
    assert fits.iterations.max() > 2 * np.median(fits.iterations)
    monkeypatch.setattr(pool, "_MOST_CURVES", 37)
    monkeypatch.setattr(pool, "_PILOT", 5)
    turned = bf.fit_many(peak, X, curves.swapaxes(0, 1), starts.swapaxes(0, 1), threads=1)
    assert_same_bits(fits, [each.swapaxes(0, 1) for each in turned])


def test_slow_curves_do_not_hold_up_the_others(monkeypatch):
    work, run = [], pool.Pool._run

    def counted(self, rows, places, state, steps):
        work.append(len(places) * steps)
        return run(self, rows, places, state, steps)

    monkeypatch.setattr(pool.Pool, "_run", counted)
    curves = peaks(2000)
    curves[::8] = noise((250, len(X)))
    fits = bf.fit_many(peak, X, curves, START)
    assert fits.iterations.max() > 100
    assert sum(work) < 1.6 * fits.iterations.sum()


def test_memory_is_a_small_share_of_the_data_beyond_the_results(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_CURVES", 256)
    # These curves are neither contiguous nor float64, so any copy of them all would show.
    curves = np.broadcast_to(peaks(100).astype(np.float32), (4000, 100, len(X)))
    bf.fit_many(peak, X, curves[0], START)
    tracemalloc.start()
    fits = bf.fit_many(peak, X, curves, START)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    results = fits.params.base.nbytes + sum(each.nbytes for each in fits[3:])
    # The compiled code keeps a few megabytes of scratch; even a mask of all curves would be 16.
    assert most - results < curves.nbytes / 10


def test_masked_arrays_and_omitted_nan_leave_points_out(optimize):
    curves = peaks(4)
    curves[0, 5:9] = curves[1, 3:] = curves[2] = np.nan
    fits = bf.fit_many(peak, X, curves, START, nan_policy="omit")
    assert_agrees(fits, 0, optimize.curve_fit(peak, X, curves[0], START, nan_policy="omit"))
    assert_array_equal(fits.status[1:3], Status.TOO_FEW_POINTS)
    assert_same_bits(fits, bf.fit_many(peak, X, np.ma.masked_invalid(curves), START))


def plane(x, a, b):
    return a * x[0] + b * x[1]


def test_predictors_as_a_tuple_and_the_ambiguous_array():
    x, curves = noise((2, 20), 1), noise((2, 20), 1, seed=1)
    assert_agrees(bf.fit_many(plane, tuple(x), curves), 1, linear_fit(x.T, curves[1]))
    with pytest.raises(ValueError, match="ambiguous"):
        bf.fit_many(plane, x, curves)
    assert_agrees(bf.fit_many(line, x, curves), 1, linear_fit(np.vander(x[1], 2), curves[1]))


def test_long_curves_take_no_memory_for_idle_lanes():
    x = np.linspace(-5, 5, 200_000)
    curves = line(x, np.array([[1], [2]]), 3) + noise((2, len(x)))
    tracemalloc.start()
    fits = bf.fit_many(line, x, curves)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_agrees(fits, 1, linear_fit(np.vander(x, 2), curves[1]))
    assert most < 8 * curves.nbytes


def test_one_curve_and_none():
    assert bf.fit_many(peak, X, peaks(), START).params.shape == (4,)
    assert bf.fit_many(peak, X, np.empty((0, 3, len(X))), START).stderr.shape == (0, 3, 4)


def test_a_function_that_cannot_be_traced_warns_and_gives_the_same_fits():
    curves = 3 * X + 1 + noise((3, len(X)))
    curves[2] = np.nan
    with pytest.warns(NotCompiledWarning):
        fits = bf.fit_many(
            lambda x, a, b, c: math.fabs(a) * x + b + c, X, curves, args=([0, 0, 0],)
        )
    assert_agrees(fits, 1, linear_fit(np.vander(X, 2), curves[1]))
    assert fits.status[2] == Status.BAD_DATA


def test_asarray_on_a_shared_x_still_compiles():
    curves, offsets = noise((3, len(X))), np.arange(3.0)
    fits = bf.fit_many(lambda x, a, c: a * np.asarray(x) + c, X, curves, args=(offsets,))
    assert_agrees(fits, 2, linear_fit(X[:, None], curves[2] - 2))


def test_dask_arrays_give_lazy_results(need):
    array, loaded = need("dask.array"), []
    curves, starts = peaks(6, 5), START + noise((6, 5, 4))
    lazy = array.from_array(curves, chunks=(4, 2, 25))
    lazy = lazy.map_blocks(lambda block: (loaded.append(1), block)[1], meta=curves[:0, :0, :0])
    fits = bf.fit_many(peak, X, lazy, starts)
    assert not loaded
    assert_same_bits(array.compute(*fits), bf.fit_many(peak, X, curves, starts))


def test_a_stack_with_a_shared_piece_is_still_a_stack_over_rows():
    # A constant column of the Jacobian is such a piece. Unrecognised, it costs most of the speed.
    own, shared = primitives.placeholder((3,), float), primitives.placeholder((3,), float)
    stacked = np.stack([trace(x) for x in (shared, shared, own, shared)]).node
    (batched,) = vmap([stacked], {own: primitives.placeholder((ROWS, 3), float)}, ROWS)
    assert [offset for offset, _ in pieces(batched)[1]] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"p0": np.ones((2, 4))}, "p0 must have shape"),
        ({"p0": [np.nan] * 4}, "p0"),
        ({"x": X[:-1]}, "one value for each point"),
        ({"x": np.ones((2, len(X)))}, "one value for each point"),
        ({"sigma": np.zeros(len(X))}, "sigma must be positive"),
        ({"sigma": [[1], [1], [-1]]}, "curve 2"),
        ({"mask": np.ones(3, bool)}, r"mask\[\.\.\., None\]"),
        ({"mask": np.ones(len(X))}, "booleans"),
        ({"curves": np.full((3, len(X)), np.nan), "nan_policy": "raise"}, "NaN"),
        ({"curves": 3.0}, "points"),
        ({"bounds": (1, 2)}, "within the bounds"),
        ({"loss": "poisson", "sigma": 1}, "sigma"),
        ({"args": np.ones(3)}, "tuple"),
        ({"dtype": "int32"}, "dtype"),
        ({"device": "abacus"}, "device"),
        ({"threads": 0}, "threads"),
        ({"method": "lm"}, "not supported"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(bf.BriskfitError, match=message):
        bf.fit_many(**{"f": peak, "x": X, "curves": peaks(3), "p0": START} | changes)
