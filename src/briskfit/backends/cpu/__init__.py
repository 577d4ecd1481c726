"""Temporary: runs programs on the evaluator until the native back end is in place."""

import numpy as np
from briskfit.backends.protocol import Run
from briskfit.graph.evaluator import evaluate


class _Tensor:
    def __init__(self, values):
        self.values = np.array(values)

    def read(self):
        return self.values.copy()

    def write(self, values):
        assert values.shape == self.values.shape
        self.values = np.array(values, self.values.dtype)


class _Executable:
    def __init__(self, program, state):
        self.program, self.state = program, dict(zip(program.state, state, strict=True))

    def _step(self, inputs, symbols):
        p = self.program
        assert all(a.dtype == n.dtype for a, n in zip(inputs, p.inputs, strict=True))
        symbols = p.bind([a.shape for a in inputs]) | symbols
        values = dict(zip(p.inputs, inputs)) | {n: t.values for n, t in self.state.items()}
        results = evaluate(p.roots, values, symbols)
        bad = p.guarded and not np.isfinite(results[0]).all()
        for old, new in zip(p.updates, results[len(p.outputs) :]):
            assert new.shape == old.shape and new.dtype == old.dtype
            if p.guarded:
                bad |= not np.isfinite(new).all()
                new = np.where(np.isfinite(new), new, values[old])
            self.state[old].write(new)
        return [np.array(r) for r in results[: len(p.outputs)]], bad

    def call(self, *inputs):
        return self._step(inputs, {})[0]

    def run(self, inputs, steps):
        rows = []
        for values in zip(*steps.values()):
            outputs, bad = self._step(inputs, dict(zip(steps, map(int, values))))
            rows.append(outputs)
            if bad:
                break
        return Run([np.stack(c) for c in zip(*rows)], bool(bad))


class _Backend:
    tensor = _Tensor

    def compile(self, program, state=(), threads=None):
        return _Executable(program, state)


_BACKEND = _Backend()


def host_backend():
    return _BACKEND
