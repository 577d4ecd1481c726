"""Each job in PyTorch: tensors in memory, functional calls and fused Adam."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import functional

from benchmarks.contenders import THREADS
from benchmarks.description import LEARNING_RATE
from benchmarks.interfaces.jobs import Call, Data, Job, Watch, as_rows

VARIANTS = tuple(THREADS)

#: Rows that are evaluated at one time, so that their activations stay in the cache.
_BLOCK = 4096


class Script:
    def __init__(self, job: Job, data: Data) -> None:
        self.job, self.data = job, data
        self.parameters = [torch.tensor(as_rows(x.T)).requires_grad_() for x in job.model.weights()]
        self.optimizer = torch.optim.Adam(self.parameters, LEARNING_RATE, fused=True)

    def _scores(self, x: Any, y: Any, weights: Any = None) -> tuple[Any, Any]:
        """The mean loss, and the number of hits."""
        arrays = self.parameters
        for kernel, bias in zip(arrays[:-2:2], arrays[1:-2:2], strict=True):
            x = functional.linear(x, kernel, bias).relu_()
        logits = functional.linear(x, *arrays[-2:])
        hits = (logits.argmax(1) == y).sum()
        if weights is None:
            return functional.cross_entropy(logits, y), hits
        return (functional.cross_entropy(logits, y, reduction="none") * weights).mean(), hits

    def _over(self, batches: Iterable[Any], trains: bool) -> list[float]:
        """The loss and the accuracy."""
        total, correct, rows = 0.0, 0, 0
        with torch.inference_mode(not trains):
            for batch in batches:
                loss, hits = self._scores(*batch)
                if trains:
                    loss.backward()
                    self.optimizer.step()
                    for parameter in self.parameters:
                        parameter.grad = None
                total += loss.item() * len(batch[0])
                correct, rows = correct + hits.item(), rows + len(batch[0])
        return [total / rows, correct / rows]

    def _test(self, arrays: Any) -> list[float]:
        blocks = [torch.from_numpy(array).split(_BLOCK) for array in arrays]
        return self._over(zip(*blocks, strict=True), trains=False)

    def fit(self) -> float:
        job, data, watch = self.job, self.data, Watch(self.job)
        given = as_rows(data.x), data.y, job.row_weights(data)
        columns = [torch.from_numpy(array) for array in given if array is not None]
        for _ in range(job.epochs):
            picks = torch.randperm(job.rows).split(job.model.batch)
            batches = ([column.index_select(0, rows) for column in columns] for rows in picks)
            scores = self._over(batches, trains=True)
            scores += self._test(data.validation) if job.validated else []
            watch.end_epoch(scores, lambda: [each.detach().clone() for each in self.parameters])
        return watch.history[-1][0]

    def stream(self, batches: Iterable[Any]) -> float:
        return self._over((list(map(torch.from_numpy, x)) for x in batches), trains=True)[0]

    def train_on_batch(self) -> float:
        return self.stream([self.data[:2]])

    def evaluate(self) -> float:
        return self._test(self.data[:2])[0]


def call_for(job: Job, data: Data, variant: str) -> Call:
    call = getattr(Script(job, data), job.task)
    return functools.partial(call, data.batches(job.model.batch)) if job.task == "stream" else call
