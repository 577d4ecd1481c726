"""Writes `.net` files, and runs them neuron by neuron as the format describes."""

import math

import numpy as np

KNOTS = [-2.646653, -1.472219, -0.549306, 0.549306, 1.472219, 2.646653]


def stepwise(u):
    return np.interp(u, KNOTS, [0.005, 0.05, 0.25, 0.75, 0.95, 0.995], 0, 1)


FORMULAS = {
    0: lambda u: u,
    1: lambda u: 0 if u < 0 else 1,
    2: lambda u: -1 if u < 0 else 1,
    3: lambda u: (math.tanh(u) + 1) / 2,
    4: stepwise,
    5: math.tanh,
    6: lambda u: 2 * stepwise(u) - 1,
    7: lambda u: math.exp(-u * u),
    8: lambda u: 2 * math.exp(-u * u) - 1,
    10: lambda u: u / (2 * (1 + abs(u))) + 0.5,
    11: lambda u: u / (1 + abs(u)),
    12: lambda u: min(max(u, 0), 1),
    13: lambda u: min(max(u, -1), 1),
    14: math.sin,
    15: math.cos,
    16: lambda u: (math.sin(u) + 1) / 2,
    17: lambda u: (math.cos(u) + 1) / 2,
    18: lambda u: max(u, 0),
    19: lambda u: max(u, 0.01 * u),
}

#: A neuron is (activation, steepness, [(source, weight), ...]). Inputs and biases are this one.
BARE = (0, 0.0, [])


def text_of(layers, shortcut=False, extra="scale_included=0"):
    neurons = [neuron for layer in layers for neuron in layer]
    triples = " ".join(f"({len(links)}, {number}, {s:e})" for number, s, links in neurons)
    pairs = " ".join(f"({i}, {weight!r})" for *_, links in neurons for i, weight in links)
    return (
        f"FANN_FLO_2.1\nnum_layers={len(layers)}\nnetwork_type={int(shortcut)}\n"
        f"layer_sizes={' '.join(str(len(layer)) for layer in layers)} \n{extra}\n"
        f"neurons (num_inputs, activation_function, activation_steepness)={triples} \n"
        f"connections (connected_to_neuron, weight)={pairs} \n"
    )


def run(layers, x, shortcut=False):
    rows = []
    for row in x:
        values = [*row, 1]
        for number, s, links in [neuron for layer in layers[1:] for neuron in layer]:
            u = s * sum(values[source] * weight for source, weight in links)
            values.append(FORMULAS[number](min(max(u, -150 / s), 150 / s)) if links else 1)
        rows.append(values[-len(layers[-1]) : None if shortcut else -1])
    return np.array(rows)


def random_layered(sizes, share=1.0, activation=5):
    """Neurons list their sources in random order, and keep about that share of them."""
    generator = np.random.default_rng(0)
    layers, start = [[BARE] * (sizes[0] + 1)], 0
    for size in sizes[1:]:
        before, layer = len(layers[-1]), []
        for _ in range(size):
            sources = start + generator.permutation(before)[: math.ceil(share * before)]
            links = [(int(source), generator.uniform(-0.5, 0.5)) for source in sources]
            layer.append((activation, 0.5, links))
        layers.append([*layer, BARE])
        start += before
    return layers
