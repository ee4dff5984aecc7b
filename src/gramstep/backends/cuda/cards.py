"""A card's rates, and the time that they give to a round of SGD. It imports no Triton, so a planner can ask.

The latencies of a launch and of a wait for memory fit the epochs of `make gpu-check` on an H200. The rest are
estimates from the kernels' instructions and the data sheets, good enough to rank layouts and no more.
"""

from dataclasses import dataclass
from math import ceil, log2

from gramstep.backends.cuda.step_tiles import StepShape
from gramstep.backends.protocols import gram_words

_LAUNCH, _LAUNCH_FROM_PYTHON = 2.3e-6, 25e-6  # seconds: inside a graph, and outside one
_WAIT, _WAITS_OF_A_STEP = 0.7e-6, 4  # for memory; a step through it also waits for its scalars, targets and duals
_CHAIN_CYCLES = 600  # from a step's margins to the next step's, in registers
_SM_BYTES = 40  # a cycle, that one SM reads
_SM_PRODUCTS = {2: 512, 4: 32, 8: 16}  # multiply-adds a cycle in the dense Gram kernel, by the size of an entry
_SM_PROBES = 8  # a cycle, of the sparse Gram kernel's bisection
_AVERAGING_LAUNCHES = 5  # to form the change and apply the sum, and to begin the next steps
_TILE_ENTRIES = 2048  # that `steps.run` reads at each wait


@dataclass(frozen=True)
class Card:
    name: str
    multiprocessors: int
    clock: float
    bandwidth: float
    free_bytes: float

    def gram_seconds(self, step: StepShape, words: float) -> float:
        """To form so many words of Gram blocks."""
        if step.sparse:
            cycles = step.entries * log2(2 + step.entries) / _SM_PROBES
        else:
            cycles = step.columns / _SM_PRODUCTS[step.itemsize]
        return words * cycles / (self.multiprocessors * self.clock)

    def round_seconds(self, step: StepShape, s: int, alone: bool, recorded: bool) -> float:
        """Of s steps, less their sum. A rank is `alone` if it holds every column."""
        if s == 1 and alone:
            if tile := step.rows_in_registers():
                return self._in_registers(tile["TILES"], step.batch_bytes)
            if step.fits_one_program(swept=False):
                return _WAIT * (_WAITS_OF_A_STEP + 2 * step.outputs * ceil(step.batch * step.entries / _TILE_ENTRIES))
        passes = 2 * (s * step.batch_bytes / self.bandwidth + (step.outputs - 1) * _WAIT)
        on_card = 3 * _LAUNCH + passes + self._recurrence(step, s)
        return on_card if recorded else max(on_card, 3 * _LAUNCH_FROM_PYTHON)

    def averaging_seconds(self, recorded: bool) -> float:
        return _AVERAGING_LAUNCHES * (_LAUNCH if recorded else _LAUNCH_FROM_PYTHON)

    def _in_registers(self, tiles: int, read: float) -> float:
        return max(tiles * _CHAIN_CYCLES, read / _SM_BYTES) / self.clock

    def _recurrence(self, step: StepShape, s: int) -> float:
        if s > 1 and (tile := step.duals_in_registers(s)):
            waits = sum(ceil(older / tile["OLDER"]) for older in range(1, s - tile["RECENT"]))
            return self._in_registers(s, gram_words(s * step.batch, step.batch) * step.weight_size) + waits * _WAIT
        tile = step.recurrence(has_gram=s > 1)
        products = step.outputs * ceil((s - 1) * step.batch / 2 / tile["COLUMNS"])
        return s * ceil(step.batch / tile["ROWS"]) * (1 + (s > 1) + products) * _WAIT
