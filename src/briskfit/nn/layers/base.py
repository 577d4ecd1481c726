"""The base class of layers and models."""

from __future__ import annotations

import contextvars
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from briskfit import limits
from briskfit.backends.protocol import Values
from briskfit.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from briskfit.graph import primitives, trees
from briskfit.graph.tracer import Array, Tracer, node_of, trace
from briskfit.nn import regularizers
from briskfit.nn.arguments import one_of, reject
from briskfit.nn.configurable import Config
from briskfit.nn.layers.holder import Holder
from briskfit.nn.seeds import fresh_seed
from briskfit.nn.tracing import eager, masks
from briskfit.nn.tracing.forward import Pass, active, is_builtin
from briskfit.nn.tracing.symbolic import Call, Symbolic, open_shape, stand_in
from briskfit.nn.weights import holds_tracer


def checked_format(data_format: str | None) -> str | None:
    return one_of("data_format", data_format, "channels_last", "channels_first", None)


class Layer(Holder):
    """Subclass it: make weights in `build` with `add_weight`, and write `call` in NumPy.

    Layers held in attributes, alone or in lists and dicts, are part of the layer. `call` is given
    `training` if it has a parameter of that name.
    """

    #: Whether inputs are cast to the model's float width. If not, they come in the data's type.
    autocast = True
    #: What `build` was given.
    _built_with: list[Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        build = cls.__dict__.get("build")
        if build is not None:

            @functools.wraps(build)
            def build_once(self: Layer, *arguments: Any, **options: Any) -> None:
                changes = self._changes()
                # A layer may be built in mid-trace, but `build` works on real values.
                contextvars.Context().run(build, self, *arguments, **options)
                self._settle(self._origin.settled, changes)
                self._built_with = [*arguments, *options.values()]
                self.built = True

            cls.build = build_once  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: Any = None,
        activity_regularizer: Any = None,
        input_shape: Sequence[int | None] | None = None,
        input_dim: int | None = None,
        autocast: bool | None = None,
        **options: Any,
    ) -> None:
        reject(type(self).__name__, options)
        super().__init__(name, trainable, dtype)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.autocast = self.autocast if autocast is None else autocast
        self._declared_shape = input_shape if input_dim is None else (input_dim,)
        self._data_format: str | None = None
        self._first_call: Call | None = None
        self._random_seed, self._random_calls = fresh_seed(), 0
        self._keywords = frozenset(inspect.signature(self.call).parameters)

    def __setattr__(self, name: str, value: Any) -> None:
        # A user's `call` is traced again anyway, which shows every change to what it reads.
        if name == "activity_regularizer" or (name[0] != "_" and is_builtin(self.call)):
            super().__setattr__(name, value)
        else:
            object.__setattr__(self, name, value)

    def _config(self) -> Config:
        config = super()._config()
        ours = is_builtin(type(self))
        # A user's constructor may set these itself. With a `get_config`, Keras's rule applies.
        if ours or type(self).get_config is not Layer.get_config:
            common = {"name": self.name, "trainable": self.trainable}
            if "dtype" not in config and self._float_width is not None:
                common["dtype"] = self.dtype
            config |= {key: value for key, value in common.items() if self._takes(key)}
        if ours:
            config.pop("weights", None)  # They are first values, and saved among the weights.
        return config

    def build(self, input_shape: Any) -> None:
        """Make the weights for inputs of this shape, whose first entry, the batch, is `None`."""
        self.built = True

    def call(self, inputs: Array) -> Array:
        """The layer's maths."""
        raise ArgumentTypeError(f"{type(self).__name__} must define call(self, inputs).")

    def add_loss(self, loss: Array) -> None:
        """Inside `call`, add the sum of `loss` to what training minimises."""
        forward = active.get()
        if forward is None:
            raise StateError("add_loss works only inside call(). Elsewhere, use a regularizer.")
        forward.penalties.append(np.sum(trace(node_of(loss, forward.dtype))).node)

    def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
        """Apply the layer to plain arrays, traced ones, or the symbolic ones from `Input`."""
        if "built" not in vars(self):
            raise StateError(f"{type(self).__name__}.__init__ must call super().__init__() first.")
        given = trees.leaves((inputs, arguments, options))
        if any(isinstance(value, Symbolic) for value in given):
            return self._connect(inputs, arguments, options)
        if (forward := active.get()) is not None:
            return self._trace(forward, inputs, arguments, options)
        if holds_tracer(given):
            return eager.inline(self, inputs, arguments, options)
        return self._call_on_arrays(inputs, arguments, options)

    def backward(
        self, x: Any, output_gradient: Any, *, training: bool = False
    ) -> tuple[Any, list[Values]]:
        """The gradients for the input and for the trainable weights, given that for the output.

        Nothing changes. With `training`, dropout takes the masks of the last call.
        """
        return eager.backward(self, x, output_gradient, training)

    # Models override these two.

    def _call_on_arrays(self, inputs: Any, arguments: Any, options: Any) -> Any:
        return eager.call(self, inputs, arguments, options)

    def _build_for_call(self, input_shape: Any) -> None:
        self.build(input_shape)

    def _trace(self, forward: Pass, inputs: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """Apply the layer within a traced pass, building it first if need be."""
        forward.layer_calls += 1
        remedy = "Use fewer layers, or ops.scan for a loop."
        limits.check_count("uses of layers", forward.layer_calls, limits.LAYER_CALLS, remedy)
        dtype = forward.dtype if self.autocast else None
        inputs = trees.map_leaves(lambda value: trace(node_of(value, dtype)), inputs)
        if not self.built:
            self._build_for_call(trees.map_leaves(open_shape, inputs))
            if not self.trainable:
                self.trainable = False  # It now has parts that it lacked before.
        outer, wanted = forward.training, options.pop("training", None)
        forward.training = outer if wanted is None else bool(wanted)
        inputs = masks.before_call(self, inputs, options)
        if is_builtin(self.call):
            reject(self.name, {key: options.pop(key) for key in set(options) - self._keywords})
        if "training" in self._keywords:
            options["training"] = forward.training
        outputs = forward.apply(self.call, inputs, *arguments, **options)
        forward.training = outer
        if outputs is None:
            raise ArgumentError(f"call() of {self.name} returned nothing. It must return arrays.")
        outputs = masks.after_call(self, inputs, outputs)
        if self.activity_regularizer is not None:
            for output in trees.leaves(outputs):
                rows = trace(primitives.extent(output.node.shape[0]))
                self.add_loss(forward.apply(self.activity_regularizer, output) / rows)
        return outputs

    def _infer(self, inputs: Any, arguments: Any, options: Any) -> Any:
        """Build the layer and all its parts by a trial pass, and return that pass's nodes."""
        with Pass(np.dtype(self.dtype), shapes_only=True).entered() as forward:
            outputs = self._trace(forward, inputs, arguments, dict(options))
            nodes = trees.map_leaves(node_of, outputs)
        self._share_settings()
        return nodes

    def _connect(self, inputs: Any, arguments: Any, options: Any) -> Any:
        """Record a call on symbolic values, from which a functional model is later made."""

        def traced(value: Any) -> Any:
            return stand_in(value.shape, value.dtype) if isinstance(value, Symbolic) else value

        # A copy of the nesting, since scripts often go on appending to a list that they passed.
        call = Call(self, *trees.map_leaves(lambda value: value, ((inputs, *arguments), options)))
        nodes = self._infer(*trees.map_leaves(traced, (inputs, arguments, options)))
        call.outputs = trees.map_leaves(lambda n: Symbolic(open_shape(n), n.dtype, call), nodes)
        self._first_call = self._first_call or call
        return trees.map_leaves(lambda value: value, call.outputs)

    def _one_array(self, inputs: Any, least_rank: int = 0) -> None:
        """Check that `inputs`, an array or its shape, is one array with that many axes."""
        shape = inputs.shape if isinstance(inputs, Tracer | np.ndarray) else inputs
        if not isinstance(shape, tuple | list) or any(
            isinstance(size, tuple | list | Tracer) for size in shape
        ):
            raise ShapeError(
                f"{self.name} takes one array. Join several with Concatenate or Add; "
                "for a list of sequences, put the layer in a model."
            )
        if len(shape) < least_rank:
            raise ShapeError(
                f"{self.name} needs at least {least_rank} axes, the batch first, got shape "
                f"{shape}. For one feature, pass x[:, None]; for one row, x[None]."
            )

    def _check_features(self, inputs: Array, features: int) -> None:
        if inputs.shape[-1:] != (features,):
            raise ShapeError(
                f"{self.name} was built for {features} features on the last axis, "
                f"got shape {open_shape(inputs)}."
            )

    @property
    def data_format(self) -> str:
        """Where the channels are: as this layer was told, or else as its model was."""
        return self._data_format or "channels_last"

    @data_format.setter
    def data_format(self, value: str | None) -> None:
        self._data_format = checked_format(value)

    @property
    def channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else -1

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shape of the output for one input of this shape. It builds the layer."""
        nodes = self._infer(stand_in(tuple(input_shape), np.dtype(self.dtype)), (), {})
        return trees.map_leaves(open_shape, nodes)

    def _wiring(self) -> tuple[Any, Any]:
        if self._first_call is None:
            raise StateError(f"{self.name} has no input or output until it is part of a model.")
        return self._first_call.arguments[0], self._first_call.outputs

    @property
    def input(self) -> Any:
        """The symbolic input of the layer's first use in a model."""
        return self._wiring()[0]

    @property
    def output(self) -> Any:
        """The symbolic output of the layer's first use in a model."""
        return self._wiring()[1]
