"""The example, the manual, and the picture of a history."""

import runpy
import statistics
import sys
from pathlib import Path

import pytest

import briskfit as bf

ROOT = Path(__file__).resolve().parents[2]


def test_lenet_reaches_its_accuracy_and_saves_its_curves(need, shared_data, tmp_path, monkeypatch):
    images, picture = need("matplotlib.image"), tmp_path / "curves.png"
    monkeypatch.setattr(sys, "argv", ["lenet", str(shared_data / "mnist/mnist.npz"), str(picture)])
    example = runpy.run_path(str(ROOT / "examples/lenet.py"), run_name="__main__")
    assert len(example["history"].epoch) == 5
    # Rounding differs between processors, and moves one run's accuracy by up to 0.4 points.
    histories = [example["history"], *[example["train"](sys.argv[1], seed) for seed in (1, 2)]]
    assert statistics.median(each.history["val_accuracy"][-1] for each in histories) >= 0.984
    assert images.imread(picture).std() > 0


def resumed_history():
    """Epochs 3 to 6, validated at every second one."""
    history = bf.History({})
    for epoch in range(2, 6):
        held = {"val_loss": 10.0 * epoch} if epoch % 2 else {}
        history.record(epoch, {"loss": float(epoch), "mae": 1.0, **held})
    return history


def test_curves_are_drawn_at_their_own_epochs(need):
    need("matplotlib")
    loss, mae = resumed_history().plot().axes
    assert (loss.get_title(), mae.get_title()) == ("loss", "mae")
    assert {line.get_label(): line.get_xydata().tolist() for line in loss.lines} == {
        "training": [[3, 2], [4, 3], [5, 4], [6, 5]],
        "validation": [[4, 30], [6, 50]],
    }


def test_what_cannot_be_plotted(need, tmp_path):
    need("matplotlib")
    with pytest.raises(bf.BriskfitError, match="no epoch has finished"):
        bf.History({}).plot()
    with pytest.raises(bf.BriskfitError, match=r"must end in one of .*png"):
        resumed_history().plot(tmp_path / "curves")
    assert not list(tmp_path.iterdir())


def test_plotting_without_matplotlib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match=r"briskfit\[plot\]"):
        resumed_history().plot()
