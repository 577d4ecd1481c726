"""Random layers that fit an input, each with the same maths in PyTorch.

`choose(options)` makes every decision, so that Hypothesis or a seeded generator can drive them.
Shapes and references here are channels-first, as PyTorch is.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from briskfit import layers

FORMATS = ["channels_last", "channels_first"]


class Draw(NamedTuple):
    name: str
    options: dict
    #: (torch, inputs, *trainable weights) -> outputs
    reference: Callable

    def __repr__(self):
        return f"{self.name}({self.options})"

    def layer(self, **options):
        return getattr(layers, self.name)(**self.options, **options)


def _each(choose, options, space):
    return tuple(choose(options) for _ in space)


def _geometry(choose, space, paddings, dilations=(1, 1, 2, 3)):
    """Options for a window that fits, and the cells that its padding adds to each axis."""
    padding, rates = choose(paddings), _each(choose, dilations, space)
    strides, sizes, margins = _each(choose, [1, 1, 2, 3], space), [], []
    for n, stride, rate in zip(space, strides, rates, strict=True):
        largest = 3 if len(space) == 3 else 5
        if padding == "valid":
            largest = min(largest, (n - 1) // rate + 1)
        sizes.append(choose(range(1, largest + 1)))
        reach = rate * (sizes[-1] - 1)
        total = max((math.ceil(n / stride) - 1) * stride + reach + 1 - n, 0)
        ends = {"valid": (0, 0), "same": (total // 2, total - total // 2), "causal": (reach, 0)}
        margins.append(ends[padding])
    options = {"kernel_size": tuple(sizes), "strides": strides, "dilation_rate": rates}
    return {**options, "padding": padding}, margins


def _paddings(space):
    return ["valid", "same", "causal"] if len(space) == 1 else ["valid", "same"]


def _call(torch, name, x, *arguments, **options):
    return getattr(torch.nn.functional, f"{name}{x.ndim - 2}d")(x, *arguments, **options)


def _pad(torch, x, margins, value=0.0):
    return torch.nn.functional.pad(x, [n for pair in margins[::-1] for n in pair], value=value)


def _torch_kernel(kernel):
    return kernel.permute(-1, -2, *range(kernel.ndim - 2))


def _convolve(torch, x, kernel, options, margins):
    padded, groups = _pad(torch, x, margins), x.shape[1] // kernel.shape[-2]
    geometry = {"stride": options["strides"], "dilation": options["dilation_rate"]}
    return _call(torch, "conv", padded, _torch_kernel(kernel), groups=groups, **geometry)


def _with_bias(choose, name, options, linear):
    """Add a bias and an activation to a reference that takes only the kernels."""
    use_bias, activation = choose([True, True, False]), choose([None, "relu", "relu", "tanh"])

    def reference(torch, x, *weights):
        y = linear(torch, x, *weights[: len(weights) - use_bias])
        if use_bias:
            y = y + weights[-1].reshape(-1, *[1] * (x.ndim - 2))
        return getattr(torch, activation)(y) if activation else y

    return Draw(name, {**options, "use_bias": use_bias, "activation": activation}, reference)


def convolution(choose, channels, *space):
    options, margins = _geometry(choose, space, _paddings(space))
    groups = choose([1] + [n for n in range(1, channels + 1) if channels % n == 0])
    filters = groups * choose([1, 2, 3, 4, 7, 17] if groups == 1 else [1, 2, 3])
    return _with_bias(
        choose,
        f"Conv{len(space)}D",
        {**options, "filters": filters, "groups": groups},
        lambda torch, x, kernel: _convolve(torch, x, kernel, options, margins),
    )


def depthwise(choose, channels, *space):
    if len(space) == 3:
        return convolution(choose, channels, *space)
    options, margins = _geometry(choose, space, _paddings(space))
    kind, extra = choose([("Depthwise", {}), ("Separable", {"filters": 5})])

    def linear(torch, x, kernel, pointwise=None):
        y = _convolve(torch, x, kernel.flatten(-2).unsqueeze(-2), options, margins)
        return y if pointwise is None else _call(torch, "conv", y, _torch_kernel(pointwise))

    given = {**options, **extra, "depth_multiplier": choose([1, 2, 3])}
    return _with_bias(choose, f"{kind}Conv{len(space)}D", given, linear)


def transposed(choose, channels, *space):
    options, _ = _geometry(choose, space, ["same"])
    strides, rates = options["strides"], options["dilation_rate"]
    padding = choose(["valid", "same"])
    extras = choose([None, tuple(choose(range(stride)) for stride in strides)])
    if min(space) == 1:  # With `same` and an even window, Keras's size would then be 0.
        extras = None
    margins = []
    for axis, size in enumerate(options["kernel_size"]):
        span, stride = rates[axis] * (size - 1) + 1, strides[axis]
        if padding == "valid":
            growth = extras[axis] if extras else max(stride - span, 0)
        else:
            growth = (span % 2 + extras[axis] if extras else stride) - span
        before = max(-growth, 0) // 2
        margins.append((-before, growth + before))

    def linear(torch, x, kernel):
        y = _call(torch, "conv_transpose", x, _torch_kernel(kernel), stride=strides, dilation=rates)
        return _pad(torch, y, margins)

    given = {**options, "padding": padding, "output_padding": extras, "filters": choose([1, 3, 8])}
    return _with_bias(choose, f"Conv{len(space)}DTranspose", given, linear)


def pooling(choose, channels, *space):
    kind = choose(["Max", "Max", "Average"])
    options, margins = _geometry(choose, space, ["valid", "same"], [1])
    window = (options["kernel_size"], options["strides"])

    def reference(torch, x):
        if kind == "Max":
            return _call(torch, "max_pool", _pad(torch, x, margins, -math.inf), *window)
        total, count = (
            _call(torch, "avg_pool", _pad(torch, each, margins), *window)
            for each in (x, torch.ones_like(x))
        )
        return total / count

    given = {"pool_size": window[0], "strides": window[1], "padding": options["padding"]}
    return Draw(f"{kind}Pooling{len(space)}D", given, reference)


def global_pooling(choose, channels, *space):
    kind, name = choose([("Max", "adaptive_max_pool"), ("Average", "adaptive_avg_pool")])
    return Draw(
        f"Global{kind}Pooling{len(space)}D",
        {"keepdims": True},
        lambda torch, x: _call(torch, name, x, 1),
    )


def margins(choose, channels, *space):
    if choose([True, False]):
        added = [_each(choose, [0, 1, 2], "ab") for _ in space]
        name, options = "ZeroPadding", {"padding": added}
    else:
        removed = [_each(choose, range(min(3, (n + 1) // 2)), "ab") for n in space]
        name, options = "Cropping", {"cropping": removed}
        added = [(-before, -after) for before, after in removed]
    return Draw(f"{name}{len(space)}D", options, lambda torch, x: _pad(torch, x, added))


def up_sampling(choose, channels, *space):
    options = {"size": _each(choose, [1, 2, 3], space)}
    if len(space) == 2:
        options["interpolation"] = choose(["nearest", "bilinear"])
    mode = "bilinear" if options.get("interpolation") == "bilinear" else "nearest-exact"
    size = np.multiply(space, options["size"]).tolist()
    return Draw(
        f"UpSampling{len(space)}D",
        options,
        lambda torch, x: torch.nn.functional.interpolate(x, size, mode=mode),
    )


def normalization(choose, channels, *space):
    if math.prod(space) < 3:  # So few values are standardised to nearly constants.
        return margins(choose, channels, *space)
    if choose([True, False]):
        return Draw(
            "BatchNormalization",
            {},
            lambda torch, x, *w: torch.nn.functional.batch_norm(x, None, None, *w, True, eps=1e-3),
        )
    groups = choose([n for n in range(1, channels + 1) if channels % n == 0])
    return Draw(
        "GroupNormalization",
        {"groups": -1 if groups == channels else groups},
        lambda torch, x, *w: torch.nn.functional.group_norm(x, groups, *w, eps=1e-3),
    )


FAMILIES = [
    convolution,
    depthwise,
    transposed,
    pooling,
    global_pooling,
    margins,
    up_sampling,
    normalization,
]
