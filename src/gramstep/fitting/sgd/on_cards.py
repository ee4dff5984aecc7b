"""What changes in SGD's automatic settings on GPUs: the Gram budget and the cost of a layout."""

from dataclasses import dataclass, replace

from gramstep.backends.cuda.cards import Card
from gramstep.backends.cuda.step_tiles import StepShape
from gramstep.core.precision import FORMATS, Precision
from gramstep.core.protocols import Communicator
from gramstep.fitting.sgd.costs import Layout, Shape, sgd_cost
from gramstep.fitting.sgd.machine import Machine, measure

_GRAM_SHARE = 0.5  # of the memory that the tile leaves free: the rest is for bundles, NCCL and the user


@dataclass(frozen=True)
class Cards:
    """The ranks' GPUs. All have the same figures, and so make the same plan."""

    card: Card
    """The slowest, with the least free memory of any."""
    link: Machine
    recorded: bool
    precision: Precision

    @classmethod
    def of(cls, comm: Communicator, precision: Precision) -> "Cards":
        from gramstep.backends.cuda import device

        cards = comm.allgather(device.card())
        slowest = min(cards, key=lambda card: card.bandwidth)
        card = replace(slowest, free_bytes=min(card.free_bytes for card in cards))
        if comm.size == 1:
            return cls(card, Machine(0.0, 1.0, 1.0, 1.0), True, precision)
        link = measure(comm, device.message, device.wait)
        return cls(card, link, getattr(getattr(comm, "unchecked", comm), "recordable", False), precision)

    def gram_budget(self, shape: Shape, ranks: int) -> int:
        tile = shape.rows * shape.entries * (FORMATS[self.precision.data].itemsize + 4 * shape.sparse) / ranks
        return int(_GRAM_SHARE * max(self.card.free_bytes - tile, 0))

    def seconds(self, shape: Shape, layout: Layout, epochs: int) -> float:
        """Of a whole fit."""
        card, precision, s, members = self.card, self.precision, layout.s, layout.members
        cost = sgd_cost(self.link, shape, layout, epochs, precision)
        sizes = (FORMATS[name].itemsize for name in (precision.data, precision.weights))
        batch, columns = layout.batch // layout.teams, -(-shape.columns // members)
        step = StepShape(batch, columns, shape.entries / members, shape.outputs, shape.sparse, *sizes)
        steps = -(-shape.rows // layout.batch)
        rounds = epochs * steps / s * card.round_seconds(step, s, members == 1, self.recorded)
        averagings = epochs * -(-steps // layout.tau) * (layout.teams > 1) * card.averaging_seconds(self.recorded)
        formings = epochs - (cost.gram_kept or 0.0) * (epochs - 1)
        forming = card.gram_seconds(step, formings * steps * batch**2 * (s - 1) / 2)
        return rounds + averagings + forming + cost.communication

    def __str__(self) -> str:
        card, link = self.card, self.link
        text = f"on {card.name} at {card.bandwidth / 1e9:,.0f} GB/s, with {card.free_bytes / 1e9:.3g} GB free"
        between = f", and a measured {link.latency * 1e6:.3g} us and {link.bandwidth / 1e9:.2g} GB/s between ranks"
        return text + between * (link.latency > 0)
