"""Processing in memory: small processors (DPUs), each beside its own bank, that talk only to the host."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dpus:
    """In seconds, bytes, cycles and instructions. The pipeline is taken to be full: one instruction a cycle."""

    clock: float
    memory: float
    scratchpad: float
    launch: float
    """Of one kernel, on all DPUs at once."""
    multiply_add: float
    """Instructions for a term of a 32-bit dot product, loads included."""
    widening: float
    """Further instructions that give a product its upper 32 bits."""
    add: float
    """Instructions for an entry of the sum of two vectors."""
    accumulate: float
    """Instructions for a term of a 64-bit sum."""
    row: float
    """Instructions for a row's loss and lookup."""
    dma_read: float
    dma_write: float
    """Cycles before a transfer between bank and scratchpad starts."""
    dma_bytes_per_cycle: float
    dma_block: float
    to_latency: float
    to_bandwidth: float
    to_scaling: float
    """The host reaches n DPUs at to_bandwidth * n ** to_scaling in all."""
    from_latency: float
    from_bandwidth: float
    from_scaling: float
    host_bandwidth: float
    """At which the host sums the DPUs' vectors."""

    def streamed(self, read: float, written: float = 0.0) -> float:
        """The cycles of DMA for runs of bytes."""
        starts = (read * self.dma_read + written * self.dma_write) / self.dma_block
        return starts + (read + written) / self.dma_bytes_per_cycle

    def scattered(self, reads: float, writes: float = 0.0) -> float:
        """The cycles of DMA for lone words, which move 8 bytes each."""
        return reads * self.dma_read + writes * self.dma_write + 8 * (reads + writes) / self.dma_bytes_per_cycle

    def kernel(self, instructions: float, dma: float, launches: float = 1) -> float:
        """While one tasklet waits for DMA the others compute, so the slower of the two determines the time."""
        return launches * self.launch + max(instructions, dma) / self.clock

    def to_dpus(self, dpus: int, each: float) -> float:
        return self.to_latency + each * dpus ** (1 - self.to_scaling) / self.to_bandwidth

    def from_dpus(self, dpus: int, each: float) -> float:
        return self.from_latency + each * dpus ** (1 - self.from_scaling) / self.from_bandwidth

    def allreduce(self, ranks: int, payload: float) -> float:
        """With the host as parameter server."""
        return self.from_dpus(ranks, payload) + ranks * payload / self.host_bandwidth + self.to_dpus(ranks, payload)
