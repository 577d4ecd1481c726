"""Symbolic integers against Python's. Bounds checks are dropped on the word of these proofs."""

import copy
import itertools
import operator
import pickle
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from briskfit.graph import integers
from briskfit.graph.interning import intern

N, M = integers.symbol("n"), integers.symbol("m")
EXTENTS = {"i": 4, "j": 3, "k": N}
VARIABLES = {name: integers.variable(name, extent) for name, extent in EXTENTS.items()}
LEAVES = {"n": N, "m": M} | {name: atom.value for name, atom in VARIABLES.items()}
POINTS = [
    {"n": n, "m": m, "i": i, "j": j, "k": k}
    for n, m, i, j in itertools.product((1, 2, 3, 8, 13), (0, 1, 7), range(4), (0, 2))
    for k in {0, n // 2, n - 1}
]
OPERATIONS = [
    *[(operator.add,) * 2, (operator.sub,) * 2] * 2,
    (operator.mul,) * 2,
    (integers.minimum, min),
    (integers.maximum, max),
]


def draw(source, depth):
    """A random expression, and its value at every point by Python's arithmetic."""
    if depth == 0 or source.random() < 0.1:
        if source.random() < 0.25:
            number = source.randint(-9, 9)
            return number, [number] * len(POINTS)
        name, factor = source.choice(list(LEAVES)), source.choice([1, 1, 1, 2, 3, 4, 8, -1])
        return LEAVES[name] * factor, [point[name] * factor for point in POINTS]
    left, lefts = draw(source, depth - 1)
    if source.random() < 0.4:
        right = source.choice([1, 2, 3, 4, 4, 8, 12, 16, N, 4 * N, M + 1])
        rights = [integers.resolve(right, point) for point in POINTS]
        symbolic = plain = source.choice([operator.floordiv, operator.mod])
    else:
        right, rights = draw(source, depth - 1)
        symbolic, plain = source.choice(OPERATIONS)
    return symbolic(left, right), list(map(plain, lefts, rights))


def value_at(expression, point):
    """Evaluate the normal form, with none of the module's own code."""
    if isinstance(expression, int):
        return expression
    kinds = {
        "quotient": operator.floordiv,
        "remainder": operator.mod,
        "minimum": min,
        "maximum": max,
    }
    total = 0
    for atoms, factor in expression.terms.items():
        for atom in atoms:
            if atom.kind in kinds:
                factor *= kinds[atom.kind](*[value_at(each, point) for each in atom.operands])
            else:
                factor *= point[atom.name]
        total += factor
    return total


# Seed 26 draws a product of high degree, on which an unbounded search for a proof takes minutes.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 26])
def test_simplifying_keeps_the_value_and_proofs_are_true(seed):
    source, proved = random.Random(seed), 0
    for _ in range(300):
        expression, values = draw(source, source.randint(1, 4))
        for position in source.sample(range(len(POINTS)), 30):
            assert value_at(expression, POINTS[position]) == values[position], expression
        assert integers.resolve(expression, POINTS[position]) == values[position], expression
        # These two claims fail by the least amount possible.
        assert not integers.is_nonnegative(expression - min(values) - 1), expression
        assert not integers.is_nonnegative(max(values) - 1 - expression), expression
        proved += integers.is_nonnegative(expression - min(values))
    assert proved > 100


def test_substituting_expressions_keeps_the_value():
    source = random.Random(0)
    i, j, k = (LEAVES[name] for name in "ijk")
    for _ in range(300):
        expression, _ = draw(source, 3)
        new = source.choice([3 - i, j, k % 4, integers.minimum(k, 3), 2 * (j // 2) + i % 2])
        result = integers.substitute(expression, {VARIABLES["i"]: new})
        for point in source.sample(POINTS, 10):
            assert value_at(result, point) == value_at(
                expression, point | {"i": value_at(new, point)}
            )


def test_the_identities_that_keep_index_arithmetic_cheap():
    i, j, k = (LEAVES[name] for name in "ijk")
    flat = 12 * k + 3 * i + j
    assert (flat // 12, flat // 3 % 4, flat % 3) == (k, i, j)
    assert 5 * (k // 5) + k % 5 == k
    assert integers.is_nonnegative(12 * N - 1 - flat)
    assert not integers.is_nonnegative(12 * N - 2 - flat)


def test_a_copy_equals_its_original():
    expression = integers.minimum(3 * N, M) // 2 + LEAVES["k"]
    assert pickle.loads(pickle.dumps(expression)) == expression == copy.deepcopy(expression)


def test_threads_that_intern_one_value_at_once_agree_on_it():
    class SlowKey:
        def __hash__(self):
            time.sleep(0.02)  # Lets the other thread in between a look-up and its insertion.
            return 0

    table, key = weakref.WeakValueDictionary(), SlowKey()
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda value: intern(table, key, value), [{1}, {1}])
    assert first is second
