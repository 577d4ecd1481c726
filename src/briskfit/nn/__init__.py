"""Networks: layers, models, losses and optimizers, as NumPy maths that the compiler traces.

The way from `fit` to machine code, on which `evaluate` and `train_on_batch` join it:

1. `models/model.py` reads the arguments, and `models/course.py` runs the epochs and the callbacks.
2. `data/matching.py` fits the user's arrays to the model as a `Dataset`, and checks their values.
3. `data/epochs.py`, or `data/streams.py` for an iterable, gives each epoch's rows as `Part`s.
4. `programs/builders.py` traces one step, by `tracing/` and `programs/scores.py`, into a `Loop`.
5. `programs/loops.py` runs it over each part, many steps to a native call.

`predict` goes from `models/predictor.py` to `programs/predictions.py`.
"""
