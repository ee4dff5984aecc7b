"""The checkpoint of a path or a cross-validation: the points that are finished."""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gramstep.core.errors import InputError
from gramstep.fitting.checkpoints.files import CheckpointFiles
from gramstep.fitting.checkpoints.fingerprint import fingerprints
from gramstep.fitting.checkpoints.records import RECORDS, PathManifest
from gramstep.fitting.checkpoints.request import CheckpointRequest
from gramstep.fitting.paths.splits import Split
from gramstep.fitting.paths.trace import Trace
from gramstep.problem.objective import Objective


class PathCheckpointer:
    """Every method is collective. The job fills `traces`, and calls `poll` whenever they are whole."""

    def __init__(
        self,
        request: CheckpointRequest,
        problems: Sequence[Objective],
        splits: Sequence[Split],
        others: Sequence[Objective],
    ) -> None:
        """`others` hold any held-out rows that are not the problems' own."""
        self._request, self._comm = request, problems[0].comm
        self._files = CheckpointFiles(request.folder, "path", RECORDS, self._comm)
        settings = request.settings_for(problems[0].design.columns)
        data = " ".join(fingerprints(problem)[0] for problem in (*problems, *others))
        rows = problems[0].X.shape[0]
        marks = ((split.counts, np.bincount(split.held_out, minlength=rows)) for split in splits)
        folds = " ".join(fingerprints(problems[0], *columns)[0] for columns in marks)
        self._manifest = PathManifest(settings | {"folds": hashlib.sha256(folds.encode()).hexdigest()[:16]}, data, {})
        self.traces: dict[str, Trace] = self._manifest.traces
        if found := self._files.read_manifest():
            self._files.check(found, settings, data)
            if found.settings["folds"] != self._manifest.settings["folds"]:
                raise InputError(
                    f"the folds changed since the checkpoint {self._files.manifest} was written; a shuffle needs a "
                    f"fixed random_state. Use another folder, or empty {request.folder} to start again"
                )
            self.traces.update(found.traces)
            if self._comm.rank == 0:
                print(f"resuming {self._where()}", file=sys.stderr, flush=True)

    def _where(self) -> str:
        return f"after {sum(len(trace.points) for trace in self.traces.values())} points"

    def _save(self) -> None:
        self._files.write(self._manifest, None)

    @contextmanager
    def keeping(self) -> Iterator[None]:
        """On one rank, Ctrl-C abandons the points that are being solved."""
        try:
            yield
        except KeyboardInterrupt:
            if not self._request.deferring:
                self.poll()
            raise
        self._request.deferring = True
        self._save()

    def poll(self) -> None:
        self._request.poll(self._comm, self._files.seconds_since_written, self._save, self._where())
