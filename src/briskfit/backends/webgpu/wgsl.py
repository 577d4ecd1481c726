"""A small vocabulary for printing WGSL: blocks, loops, named values and index arithmetic."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from briskfit.graph import integers
from briskfit.graph.integers import Atom, Integer

#: Invocations in a workgroup: the most that every adapter must allow.
WORKGROUP = 256
#: The number of an invocation within its workgroup.
LOCAL = integers.variable("local", WORKGROUP)


class Code:
    """The body of a shader's entry point. A value is the text of a WGSL expression."""

    def __init__(self, look_up: Callable[[Hashable], str]) -> None:
        """`look_up` gives the text of an integer that the host supplies."""
        self.lines: list[str] = []
        self.look_up = look_up
        self.counters: dict[Atom, str] = {LOCAL: "local"}
        self._named: ChainMap[str, str] = ChainMap()
        self._names = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._named.maps) + text)

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def read(self, expression: str) -> str:
        """Name the value that an expression over memory or variables has at this line."""
        name = self._name("v")
        self.line(f"let {name} = {expression};")
        return name

    def let(self, expression: str) -> str:
        """Name an expression of values that never change. A scope computes each only once."""
        if expression.isidentifier():
            return expression
        if expression not in self._named:
            self._named[expression] = self.read(expression)
        return self._named[expression]

    def variable(self, first: str) -> str:
        name = self._name("cell")
        self.line(f"var {name} = {first};")
        return name

    def assign(self, target: str, value: str) -> None:
        self.line(f"{target} = {value};")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{")
        self._named = self._named.new_child()
        yield
        self._named = self._named.parents
        self.line("}")

    @contextmanager
    def when(self, condition: str | None) -> Iterator[None]:
        """Run the body if the condition holds; `None` is one that surely does."""
        with self.block(f"if ({condition})") if condition else nullcontext():
            yield

    @contextmanager
    def loop(self, stop: Integer, start: Integer = 0, step: int = 1) -> Iterator[Integer]:
        if stop == 1 and start == 0:
            yield 0
            return
        name, first, last = self._name("n"), self.index(start), self.index(stop)
        with self.block(f"for (var {name} = {first}; {name} < {last}; {name} += {step})"):
            yield self.bind(self.read(name), stop)

    def barrier(self) -> None:
        """Every invocation of the workgroup waits, and then sees the others' scratch."""
        self.line("workgroupBarrier();")

    def memory_barrier(self) -> None:
        """The same, for what the workgroup has stored in buffers."""
        self.line("storageBarrier();")

    # Index arithmetic, in 32 bits.

    def bind(self, value: str, extent: Integer) -> Integer:
        """A new variable for a value that lies in `range(extent)` wherever it is used."""
        atom = integers.variable(self._name("x"), extent)
        self.counters[atom] = self.let(value)
        return atom.value

    def index(self, value: Integer) -> str:
        terms = [
            " * ".join([*map(self._atom, atoms), *[f"{factor}i"] * (factor != 1 or not atoms)])
            for atoms, factor in integers.terms_of(value).items()
        ]
        if isinstance(value, int):
            return f"{value}i"
        return self.let(" + ".join(terms))

    def holds(self, guards: Iterable[Integer]) -> str | None:
        """Whether no guard is negative, or `None` if that is certain."""
        doubtful = [guard for guard in guards if not integers.is_nonnegative(guard)]
        return both(*[f"({self.index(guard)} >= 0i)" for guard in doubtful])

    def _atom(self, atom: Atom) -> str:
        if atom.kind in ("symbol", "variable"):
            return self.counters.get(atom) or self.let(self.look_up(atom))
        left, right = map(self.index, atom.operands)
        if atom.kind in ("minimum", "maximum"):
            return self.let(f"{atom.name}({left}, {right})")
        # Unsigned division is the cheaper kind. WGSL defines it for a divisor of 0.
        if integers.is_nonnegative(atom.operands[0]):
            return self.let(
                f"i32(u32({left}) {'/' if atom.kind == 'quotient' else '%'} u32({right}))"
            )
        # Flipping the bits of a negative number, before and after, rounds its quotient down.
        sign = self.let(f"{left} >> 31u")
        quotient = self.let(f"i32(u32({left} ^ {sign}) / u32({right})) ^ {sign}")
        return quotient if atom.kind == "quotient" else self.let(f"{left} - {quotient} * {right}")


def both(*conditions: str | None) -> str | None:
    """The conjunction, without the branches that `&&` would bring."""
    present = [condition for condition in conditions if condition]
    return f"({' & '.join(present)})" if len(present) > 1 else next(iter(present), None)
