"""`briskfit inspect` and `briskfit export`: a saved model by itself."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from briskfit.cli import options, report
from briskfit.cli.files import check_output, load_network
from briskfit.formats.phrases import counted
from briskfit.tabular import TRAINING
from briskfit.tabular.loading import with_preprocessing
from briskfit.tabular.targets import Classes


def inspect(model: options.ModelPath, as_json: options.Json = False) -> None:
    """Show a model's columns, scores and layers."""
    network = load_network(model)
    trained = with_preprocessing(network, model) if TRAINING in network.extras else None
    if as_json:
        layers = [{"name": layer.name, "type": type(layer).__name__} for layer in network.layers]
        weights = network.count_params() if network.built else None
        described = report.describe(trained) if trained else {}
        report.print_json(described | {"layers": layers, "weights": weights})
        return
    if trained:
        report.print_columns(trained.preprocessing, every=True)
        report.print_training(trained)
        typer.echo()
    network.summary()


def export(
    model: options.ModelPath,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="Where to write it.")],
) -> None:
    """Write a model's network as ONNX."""
    check_output(out, "The output", [model])
    network = load_network(model)
    network.export(out)
    report.section("Saved", [str(out)])
    if TRAINING in network.extras:
        preprocessing = with_preprocessing(network, model).preprocessing
        if inputs := preprocessing.inputs:
            lines = [f"{counted(len(inputs), 'number')} a row, unscaled and in this order:"]
            numbered = [(str(place), meaning) for place, meaning in enumerate(inputs)]
            report.section("Inputs", lines + report.aligned(numbered, "><"))
        target = preprocessing.target
        meaning = (
            f"the probabilities of {target.labels}" if isinstance(target, Classes) else target.name
        )
        report.section("Outputs", [meaning])
