"""Pipelines whose registers and latencies follow from how their values are used."""

from typing import Any

from amaranth.hdl import Const, Elaboratable, Module, Signal, Value
from amaranth.lib import data

from tilewright.hw.bits import Expr


class Pipeline(Elaboratable):
    """Holds the registers of the stages that grow from `start`. Add it as a submodule."""

    def __init__(self) -> None:
        self._updates: list[tuple[Value, list[Any]]] = []

    def start(self, valid: Value, advance: Value | None = None, /, **values: Any) -> "Stage":
        """Stage 0, which has no registers. All stages hold while `advance` is low."""
        return Stage(self, None, 0, valid, advance, values)

    def enabled_by(self, enable: Value) -> list[Any]:
        """A list for assignments that take effect at clock edges where `enable` is high."""
        self._updates.append((enable, []))
        return self._updates[-1][1]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for enable, assignments in self._updates:
            with m.If(enable):
                m.d.sync += assignments
        return m


class Stage:
    """The values of one item in one cycle, as attributes. A value may be a nested list.

    Reading a name that an earlier stage defined creates the registers that carry it here. Data
    registers have no reset and load only for a valid item, which saves power and simulation time.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        previous: "Stage | None",
        number: int,
        valid: Value,
        advance: Value | None,
        values: dict[str, Any],
    ) -> None:
        self.number = number
        """Cycles since stage 0, without stalls."""
        self.valid = valid
        self._pipeline = pipeline
        self._previous = previous
        self._advance = advance
        self._values = values
        self._loads: list[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name not in self._values:
            if self._previous is None:
                raise AttributeError(f"no stage defines {name!r}")
            self._values[name] = self._register(name, getattr(self._previous, name))
        return self._values[name]

    def _register(self, name: str, value: Any) -> Any:
        if self._loads is None:
            return value
        if isinstance(value, list):
            return [self._register(f"{name}_{n}", each) for n, each in enumerate(value)]
        register = Signal(value.shape(), name=f"s{self.number}_{name}", reset_less=True)
        self._loads.append(register.eq(value))
        return register

    def then(self, **values: Any) -> "Stage":
        """The next stage, with `values` registered."""
        valid = Signal(name=f"s{self.number + 1}_valid")
        advance = Const(1) if self._advance is None else self._advance
        self._pipeline.enabled_by(advance).append(valid.eq(self.valid))
        stage = Stage(self._pipeline, self, self.number + 1, valid, self._advance, {})
        stage._loads = self._pipeline.enabled_by(self.leaving)
        stage.bring(**{name: stage._register(name, value) for name, value in values.items()})
        return stage

    def after(self, cycles: int) -> "Stage":
        """The stage `cycles` later."""
        return self.then().after(cycles - 1) if cycles else self

    def before(self, cycles: int) -> "Stage":
        """The stage `cycles` earlier."""
        stage: Stage | None = self
        while stage is not None and stage.number > self.number - cycles:
            stage = stage._previous
        if stage is None or cycles < 0:
            raise ValueError(f"stage {self.number} has no stage {cycles} cycles before it")
        return stage

    def bring(self, **values: Any) -> "Stage":
        """Add values that arrive in this cycle, such as a memory's output."""
        self._values.update(values)
        return self

    def view(self, valid: Value, /, **values: Any) -> "Stage":
        """A branch in the same cycle, with its own valid bit and some values of its own."""
        return Stage(self._pipeline, self, self.number, valid, self._advance, values)

    def where(self, condition: Value) -> "Stage":
        """A branch for the items that meet `condition`."""
        return self.view(self.valid & condition)

    def released(self) -> "Stage":
        """A branch that takes each item as it leaves this stage, and never stalls."""
        return Stage(self._pipeline, self, self.number, self.leaving, None, {})

    @property
    def leaving(self) -> Expr:
        """Whether an item moves on at the next clock edge."""
        return self.valid if self._advance is None else self.valid & self._advance

    def drive(self, target: data.View, /, **values: Any) -> list[Any]:
        """Assignments to every field of a struct, from `values` or else from this stage."""
        return [
            target[name].eq(values[name] if name in values else getattr(self, name))
            for name, _ in target.shape()
        ]


def keep(*registers: Signal) -> None:
    """For a register between an adder and a multiplier that has other readers too.

    Yosys 0.71 would move it into a DSP48 with its adder, and leave those readers with no input.
    """
    for register in registers:
        register.attrs["keep"] = "true"


def fields(view: data.View) -> dict[str, Any]:
    """The fields of a struct by name, as values for a stage."""
    return {name: view[name] for name, _ in view.shape()}
