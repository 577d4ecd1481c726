"""Each job as the script that briskfit and Keras share."""

from __future__ import annotations

import functools
from typing import Any

from benchmarks.contenders.keras_style import KerasStyleRunner
from benchmarks.interfaces.jobs import CLASS_WEIGHT, Call, Data, Job


def call_for(library: Any, job: Job, data: Data, **options: Any) -> Call:
    """`options` go to `compile`."""
    runner = KerasStyleRunner(library, job.workload, data[:2], {}, metrics=["accuracy"], **options)
    model, x, y = runner.model, data.x, data.y
    if job.task == "predict":
        return functools.partial(model.predict, x)
    if job.task == "train_on_batch":
        return lambda: model.train_on_batch(x, y)[0]
    if job.task == "evaluate":
        return lambda: model.evaluate(x, y, batch_size=4096, verbose=0)[0]
    if job.task == "stream":
        batches = data.batches(job.model.batch)
        return lambda: model.fit((x for x in batches), verbose=0).history["loss"][-1]
    stopping = library.callbacks.EarlyStopping(patience=job.epochs, restore_best_weights=True)
    arguments = {
        "batch_size": job.model.batch,
        "epochs": job.epochs,
        "verbose": "auto" if job.verbose else 0,
        "validation_data": data.validation,
        "callbacks": [stopping] * job.validated,
        "sample_weight": data.sample_weight,
        "class_weight": CLASS_WEIGHT if job.weighted_by == "class" else None,
    }
    return lambda: model.fit(x, y, **arguments).history["loss"][-1]
