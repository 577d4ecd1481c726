"""Symbolic integers, for extents known only at run time and for index arithmetic.

An `Expression` is a polynomial over atoms, kept in a normal form so that equal values usually
compare equal. Arithmetic gives a plain `int` whenever the result is constant.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from briskfit.graph.interning import intern

Kind = Literal["symbol", "variable", "quotient", "remainder", "minimum", "maximum"]


class Atom(str):
    """An indivisible factor. It is its own text, which makes hashing and sorting fast.

    A symbol is a run-time value that is never negative. A variable counts from 0 to below its
    one operand. The other kinds apply an operation to two operands.
    """

    kind: Kind
    name: str
    operands: tuple[Integer, ...]
    leaves: frozenset[Atom]

    def __new__(cls, kind: Kind, name: str, operands: tuple[Integer, ...]) -> Atom:
        atom = super().__new__(
            cls, f"{name}({', '.join(map(str, operands))})" if operands else name
        )
        atom.kind, atom.name, atom.operands = kind, name, operands
        atom.leaves = frozenset([atom]) if kind in ("symbol", "variable") else leaves(*operands)
        return atom

    def __reduce__(self) -> tuple[Any, ...]:
        return Atom, (self.kind, self.name, self.operands)

    __repr__ = str.__str__

    @cached_property
    def value(self) -> Expression:
        return Expression({(self,): 1})

    @property
    def extent(self) -> Integer:
        """How many values a variable takes."""
        return self.operands[0]


Monomial: TypeAlias = tuple[Atom, ...]


_NO_LEAVES: frozenset[Atom] = frozenset()
_interned: weakref.WeakValueDictionary[Hashable, Expression] = weakref.WeakValueDictionary()


class Expression:
    """A sum of products of atoms, each with an integer coefficient.

    Equal expressions are one object, so comparing and hashing them run no Python code.
    """

    __slots__ = ("__weakref__", "leaves", "terms", "text")

    terms: Mapping[Monomial, int]
    text: str
    leaves: frozenset[Atom]

    def __new__(cls, terms: Mapping[Monomial, int]) -> Expression:
        ordered = sorted(terms.items())
        text = " + ".join(["*".join(x if n == 1 and x else (str(n), *x)) for x, n in ordered])
        expression = _interned.get(text)
        if expression is None:
            expression = super().__new__(cls)
            expression.terms, expression.text = dict(ordered), text
            expression.leaves = _NO_LEAVES.union(*[x.leaves for atoms in terms for x in atoms])
            expression = intern(_interned, text, expression)
        return expression

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.terms,)

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Integer) -> Integer:
        return _add(self, other) if isinstance(other, (int, Expression)) else NotImplemented

    __radd__ = __add__

    def __neg__(self) -> Integer:
        return self * -1

    def __sub__(self, other: Integer) -> Integer:
        return self + -other

    def __rsub__(self, other: Integer) -> Integer:
        return -self + other

    def __mul__(self, other: Integer) -> Integer:
        return _multiply(self, other) if isinstance(other, (int, Expression)) else NotImplemented

    __rmul__ = __mul__

    def __floordiv__(self, other: Integer) -> Integer:
        return _divide(self, other)[0]

    def __rfloordiv__(self, other: Integer) -> Integer:
        return _divide(other, self)[0]

    def __mod__(self, other: Integer) -> Integer:
        return _divide(self, other)[1]

    def __rmod__(self, other: Integer) -> Integer:
        return _divide(other, self)[1]


Integer: TypeAlias = int | Expression


@lru_cache(maxsize=256)
def symbol(name: str) -> Expression:
    """A run-time integer that is never negative."""
    return Atom("symbol", name, ()).value


@lru_cache(maxsize=4096)
def variable(name: str, extent: Integer) -> Atom:
    """A loop counter in `range(extent)`."""
    return Atom("variable", name, (extent,))


def terms_of(value: Integer) -> Mapping[Monomial, int]:
    return value.terms if isinstance(value, Expression) else {(): value} if value else {}


def from_terms(terms: Mapping[Monomial, int]) -> Integer:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Expression(terms) if any(terms) else terms.get((), 0)


def leaves(*values: Integer) -> frozenset[Atom]:
    """The symbols and variables that the values depend on."""
    found = _NO_LEAVES
    for value in values:
        if isinstance(value, Expression):
            found = found | value.leaves if found else value.leaves
    return found


def as_atom(value: Integer) -> Atom | None:
    """The atom that `value` consists of, if it is nothing more."""
    if isinstance(value, Expression) and len(value.terms) == 1:
        ((atoms, factor),) = value.terms.items()
        if factor == 1 and len(atoms) == 1:
            return atoms[0]
    return None


def total(values: Iterable[Integer]) -> Integer:
    result: dict[Monomial, int] = {}
    for value in values:
        for atoms, factor in terms_of(value).items():
            result[atoms] = result.get(atoms, 0) + factor
    return _rejoin(result)


# A compiler does the same few sums again and again, so the arithmetic remembers its results.


@lru_cache(maxsize=16384)
def _add(left: Expression, right: Integer) -> Integer:
    return total([left, right])


@lru_cache(maxsize=16384)
def _multiply(left: Expression, right: Integer) -> Integer:
    result: dict[Monomial, int] = {}
    for atoms, factor in left.terms.items():
        for other_atoms, other_factor in terms_of(right).items():
            key = tuple(sorted(atoms + other_atoms)) if other_atoms else atoms
            result[key] = result.get(key, 0) + factor * other_factor
    return from_terms(result)


def _rejoin(terms: dict[Monomial, int]) -> Integer:
    """Turn d·(n // d) + n % d back into n, so that reshaping dense data costs no division."""
    for atoms, factor in terms.items():
        for position, atom in enumerate(atoms):
            if atom.kind == "remainder" and factor:
                whole, divisor = atom.operands
                scale = from_terms({atoms[:position] + atoms[position + 1 :]: factor})
                partner = terms_of(scale * divisor * (whole // divisor))
                if partner and all(terms.get(key) == partner[key] for key in partner if key):
                    rest = dict(terms)
                    del rest[atoms]
                    for key, amount in partner.items():
                        rest[key] = rest.get(key, 0) - amount
                    return total([from_terms(rest), scale * whole])
    return from_terms(terms)


def product(values: Iterable[Integer]) -> Integer:
    result: Integer = 1
    for value in values:
        result = result * value
    return result


def ceil_divide(value: Integer, divisor: Integer) -> Integer:
    return (value + divisor - 1) // divisor


def minimum(left: Integer, right: Integer) -> Integer:
    return _extreme("minimum", left, right)


def maximum(left: Integer, right: Integer) -> Integer:
    return _extreme("maximum", left, right)


@lru_cache(maxsize=4096)
def _extreme(kind: Kind, left: Integer, right: Integer) -> Integer:
    for low, high in ((left, right), (right, left)):
        if is_nonnegative(high - low):
            return low if kind == "minimum" else high
    return Atom(kind, kind[:3], tuple(sorted((left, right), key=str))).value


@lru_cache(maxsize=4096)
def _divide(value: Integer, divisor: Integer) -> tuple[Integer, Integer]:
    """Floor division and remainder by a positive divisor, taking out the terms that it divides."""
    whole: dict[Monomial, int] = {}
    rest = dict(terms_of(value))
    if value == divisor:
        return 1, 0
    if len(terms_of(divisor)) == 1:
        ((divisor_atoms, divisor_factor),) = terms_of(divisor).items()
        for atoms, factor in terms_of(value).items():
            others = _without(atoms, divisor_atoms)
            if others is not None and (factor % divisor_factor == 0 or not atoms):
                whole[others], rest[atoms] = divmod(factor, divisor_factor)
    quotient, left = from_terms(whole), from_terms(rest)
    if left == 0 or (is_nonnegative(left) and is_nonnegative(divisor - 1 - left)):
        return quotient, left
    if isinstance(divisor, int):
        # (g·a + b) // (g·d) is a // d when b < g; this keeps a lane number out of the quotient.
        for common in sorted({f for atoms, f in rest.items() if atoms and 1 < f < divisor}):
            if divisor % common == 0:
                high, low = _divide(left, common)
                if not any(atom.kind == "remainder" for atoms in terms_of(low) for atom in atoms):
                    high, middle = _divide(high, divisor // common)
                    return quotient + high, middle * common + low
    inner = as_atom(left)
    if inner is not None and inner.kind == "quotient":
        merged = inner.operands[0] // (inner.operands[1] * divisor)
    else:
        merged = Atom("quotient", "div", (left, divisor)).value
    return quotient + merged, Atom("remainder", "mod", (left, divisor)).value


def _without(atoms: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(atoms)
    for atom in factors:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def is_nonnegative(value: Integer) -> bool:
    """Whether `value` is provably at least 0, wherever its variables are in range."""
    return value >= 0 if isinstance(value, int) else _prove(value)


@lru_cache(maxsize=16384)
def _prove(value: Expression) -> bool:
    if any(len(atoms) > 4 for atoms in value.terms):
        return False  # The search is exponential in the degree, and no index gets this far.
    doubtful = [
        (atoms, factor)
        for atoms, factor in value.terms.items()
        if atoms and (factor < 0 or not all(map(_atom_is_nonnegative, atoms)))
    ]
    if not doubtful and value.terms.get((), 0) >= 0:
        return True
    # Put one atom at its worst case and try again. Each attempt removes an atom, so this ends.
    for atoms, factor in doubtful or value.terms.items():
        for position, atom in enumerate(atoms):
            others = atoms[:position] + atoms[position + 1 :]
            if atom.kind == "symbol" or not all(map(_atom_is_nonnegative, others)):
                continue
            scale = from_terms({others: factor})
            rest = from_terms({**value.terms, atoms: 0})
            if atom.kind == "quotient" and isinstance(divisor := atom.operands[1], int):
                # Scale the claim by d, and use n - d < d·(n // d) ≤ n. Whole numbers leave slack.
                worst = atom.operands[0] - (divisor - 1) * (factor > 0)
                if is_nonnegative(rest * divisor + scale * worst + divisor - 1):
                    return True
                continue
            bounds, needed = _bounds(atom, upper=factor < 0)
            if needed(is_nonnegative(rest + scale * bound) for bound in bounds):
                return True
            if doubtful:
                return False
    return False


def _bounds(atom: Atom, upper: bool) -> tuple[tuple[Integer, ...], Any]:
    """Bounds on an atom, and whether a claim must hold for `all` or for `any` of them."""
    if atom.kind in ("minimum", "maximum"):
        return atom.operands, any if upper == (atom.kind == "minimum") else all
    if atom.kind == "quotient":
        known = _atom_is_nonnegative(atom)
        return ((atom.operands[0] if upper else 0,) if known else ()), any
    return (atom.operands[-1] - 1 if upper else 0,), any


def _atom_is_nonnegative(atom: Atom) -> bool:
    if atom.kind in ("minimum", "maximum"):
        return (all if atom.kind == "minimum" else any)(map(is_nonnegative, atom.operands))
    return atom.kind != "quotient" or is_nonnegative(atom.operands[0])


def substitute(value: Integer, bindings: Mapping[Atom, Integer]) -> Integer:
    """Replace symbols and variables, and simplify."""
    if isinstance(value, int) or value.leaves.isdisjoint(bindings):
        return value
    return _substitute(value, tuple([(x, bindings[x]) for x in value.leaves if x in bindings]))


@lru_cache(maxsize=16384)
def _substitute(value: Expression, pairs: tuple[tuple[Atom, Integer], ...]) -> Integer:
    bindings = dict(pairs)
    return total(
        product([factor, *[_substitute_atom(atom, bindings) for atom in atoms]])
        for atoms, factor in value.terms.items()
    )


def _substitute_atom(atom: Atom, bindings: Mapping[Atom, Integer]) -> Integer:
    if atom in bindings:
        return bindings[atom]
    if atom.leaves.isdisjoint(bindings):
        return atom.value
    left, right = (substitute(operand, bindings) for operand in atom.operands)
    if atom.kind in ("minimum", "maximum"):
        return _extreme(atom.kind, left, right)
    return left // (right or 1) if atom.kind == "quotient" else left % (right or 1)


def resolve(value: Integer, symbols: Mapping[str, int], default: int | None = None) -> int:
    """The number that `value` has, given its symbols by name; `default` serves for the others."""
    if isinstance(value, int):
        return value
    bindings = {
        atom: symbols[atom.name] if default is None else symbols.get(atom.name, default)
        for atom in value.leaves
    }
    result = substitute(value, bindings)
    assert isinstance(result, int)
    return result


def static(shape: Iterable[Integer], symbols: Mapping[str, int] | None = None) -> tuple[int, ...]:
    """A shape as plain numbers."""
    return tuple(resolve(size, symbols or {}) for size in shape)
