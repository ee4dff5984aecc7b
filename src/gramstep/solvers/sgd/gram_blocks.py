"""A team's summed Gram blocks: kept while the budget lasts, and otherwise summed one batch of work ahead."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from gramstep.backends.protocols import Stepper, gram_words
from gramstep.core.protocols import Buffer, Communicator
from gramstep.solvers.sgd.schedule import Span

Bundle = tuple[Span, ...]


class GramBlocks:
    """Here spans are in rows."""

    def __init__(
        self, stepper: Stepper, team: Communicator, batch: int, budget: int, kept: dict[Bundle, Buffer]
    ) -> None:
        self._stepper, self._team, self._batch, self._kept = stepper, team, batch, kept
        self._budget = budget - sum(buffer.nbytes for buffer in kept.values())
        self.finish_sum: Callable[[], object] = lambda: None
        """Waits for the sum in flight, if there is one."""

    def _words(self, block: Span) -> int:
        return gram_words(block[1] - block[0], self._batch)

    def bundles(self, blocks: Sequence[Span]) -> list[Bundle]:
        """One chunk's blocks, grouped into messages."""
        together = max(1, self._stepper.bundle_words // max([1, *map(self._words, blocks)]))
        return [tuple(blocks[at : at + together]) for at in range(0, len(blocks), together)]

    def _request(self, bundle: Bundle) -> tuple[Buffer | None, Callable[[], object] | None]:
        if bundle in self._kept or not any(map(self._words, bundle)):
            return self._kept.get(bundle), None
        buffer = self._stepper.gram(bundle)
        self.finish_sum = cache(self._team.start_allreduce(buffer))
        return buffer, self.finish_sum

    def _received(self, bundle: Bundle, buffer: Buffer | None, wait: Callable[[], object] | None) -> Buffer | None:
        if wait is not None:
            assert buffer is not None
            wait()
            if buffer.nbytes <= self._budget:
                self._kept[bundle], self._budget = buffer, self._budget - buffer.nbytes
        return buffer

    def summed(self, bundle: Bundle) -> Buffer | None:
        """Its blocks end to end, with no message left in flight."""
        return self._received(bundle, *self._request(bundle))

    def split(self, bundle: Bundle, buffer: Buffer | None) -> Iterator[Buffer | None]:
        """The Gram matrix of each block in turn; None for a block of one batch."""
        start = 0
        for words in map(self._words, bundle):
            yield buffer[start : start + words] if buffer is not None and words else None
            start += words

    def stream(self, bundles: Sequence[Bundle]) -> Iterator[Buffer | None]:
        """Each bundle `split`, while the next is being summed."""
        upcoming = self._request(bundles[0])
        for at, bundle in enumerate(bundles):
            buffer = self._received(bundle, *upcoming)
            if at + 1 < len(bundles):
                upcoming = self._request(bundles[at + 1])
            yield from self.split(bundle, buffer)
