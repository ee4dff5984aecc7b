"""What SGD costs: the model behind the automatic layout, which `gramstep plan` and `gramstep simulate` share."""

from dataclasses import dataclass

from gramstep.backends.protocols import BUNDLE_WORDS
from gramstep.core.arrays import Array
from gramstep.core.precision import FORMATS, Precision
from gramstep.fitting.sgd.machine import Machine

# The overheads of the CPU kernels, in multiply-adds of a GEMM so that they scale with the machine.
_STEP, _ROW, _DENSE_ENTRY, _SPARSE_ENTRY, _SPARSE_PAIR, _GRAM_WORD = 5000, 400, 4, 80, 100, 25
_AVERAGING_SWEEPS = 8  # over the model, to form its change and to apply the sum


@dataclass(frozen=True)
class Shape:
    rows: int
    columns: int
    outputs: int
    sparse: bool
    entries: float
    """Stored in a row, on average."""
    overlap: float
    """Columns that two rows share, on average."""
    densest: float
    """The share of rows in the fullest column."""

    @classmethod
    def of(cls, rows: int, counts: Array, outputs: int, sparse: bool) -> "Shape":
        shares = counts / rows
        return cls(rows, len(counts), outputs, sparse, float(shares.sum()), float(shares @ shares), float(shares.max()))

    def row_work(self, entries: float) -> float:
        return self.outputs * (_ROW + entries * (_SPARSE_ENTRY if self.sparse else _DENSE_ENTRY))


@dataclass(frozen=True)
class Layout:
    teams: int
    members: int
    batch: int
    s: int
    tau: int
    gram_memory: int


@dataclass(frozen=True)
class Cost:
    """Of a whole fit, for the busiest rank."""

    compute: float
    communication: float
    collectives: float
    bytes_sent: float
    memory: float
    gram_kept: float | None = None
    """The share of the Gram blocks that is kept between epochs, if there are any."""

    @property
    def seconds(self) -> float:
        return self.compute + self.communication


def sgd_cost(machine: Machine, shape: Shape, layout: Layout, epochs: int, precision: Precision) -> Cost:
    formats = precision.data, precision.vector_wire, precision.gram_wire
    data, vector, gram = (FORMATS[name].itemsize for name in formats)
    members, teams, s, outputs = layout.members, layout.teams, layout.s, shape.outputs
    rows, batch, columns = shape.rows / teams, layout.batch / teams, -(-shape.columns // members)
    steps = -(-shape.rows // layout.batch)
    entries = max(shape.entries / members, shape.densest) if shape.sparse else columns  # a column cannot be split
    tile = rows * entries * (data + 4 * shape.sparse)

    overhead = steps * _STEP + rows * shape.row_work(entries)
    compute = epochs * (tile / machine.memory_bandwidth + overhead / machine.gemm_rate + steps * machine.step)

    words = rows * batch * (s - 1) / 2
    kept = min(words * gram, layout.gram_memory)
    formed = words * epochs - kept / gram * (epochs - 1)
    product = min(columns, _SPARSE_PAIR * shape.overlap / members) if shape.sparse else columns
    speedup = machine.half_gemm_speedup if data == 2 and not shape.sparse else 1.0
    compute += formed * (product / speedup + _GRAM_WORD) / machine.gemm_rate
    compute += epochs * words * outputs * gram / machine.memory_bandwidth

    rounds = epochs * steps / s if members > 1 or s > 1 else 0.0
    averagings = epochs * -(-steps // layout.tau) if teams > 1 else 0
    margins, model = s * batch * outputs * vector, (columns + 1) * outputs * vector
    bundles = formed / max(batch**2 * s * (s - 1) / 2, BUNDLE_WORDS) if members > 1 else 0.0
    calls = rounds + 2 * averagings
    compute += calls * machine.call + averagings * _AVERAGING_SWEEPS * model / machine.memory_bandwidth
    communication = rounds * machine.allreduce(members, margins) + averagings * machine.allreduce(teams, model, members)
    communication += bundles * machine.allreduce(members, formed * gram / bundles) if bundles else 0.0
    in_team = (rounds, rounds * margins + formed * gram) if members > 1 else (0.0, 0.0)
    traffic = in_team[0] + bundles + averagings, in_team[1] + averagings * model
    return Cost(compute, communication, *traffic, tile + kept + 2 * model, kept / (words * gram) if words else None)
