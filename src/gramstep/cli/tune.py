"""`gramstep train --tune`"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gramstep.core.errors import InputError, check_count

if TYPE_CHECKING:
    from gramstep.data.request import Dataset
    from gramstep.fitting.job import Job
    from gramstep.fitting.paths.grid import Grid
    from gramstep.fitting.paths.jobs import Tuned
    from gramstep.fitting.paths.search import PathObserver

_FOLDS, _PENALTIES = 5, 100
_REMEDIES = "The columns say little about the target", "Try --alpha 0, if the family allows it"


@dataclass(frozen=True)
class TuneFlags:
    tune: bool
    folds: int | None
    group: str | None
    valid: str | None

    def check(self, strength_is_given: bool) -> None:
        if self.tune and strength_is_given:
            raise InputError("--tune chooses the penalty's strength; leave out -C and --alpha")
        for flag, value in (("--folds", self.folds), ("--group", self.group)):
            if value is not None and not self.tune:
                raise InputError(f"{flag} needs --tune")
            if value is not None and self.valid:
                raise InputError(f"{flag} is for cross-validation, but with --valid the choice is made there; give one")
        if self.folds is not None:
            check_count("--folds", self.folds, least=2)

    @property
    def grid(self) -> "Grid":
        from gramstep.fitting.paths.grid import Grid

        return Grid(_PENALTIES)

    def run(self, job: "Job", groups: Any, valid: "Dataset | None", observer: "PathObserver") -> "Tuned":
        from gramstep.fitting.paths.jobs import by_deviance, search
        from gramstep.fitting.paths.splits import Splitting

        splitting = Splitting(self.folds or _FOLDS, groups, stratified=job.specification.classifies, name="--folds")
        ratios = [job.specification.l1_ratio]
        outcomes = search(job, self.grid, ratios, observer, None if valid else splitting, valid, growth="extend")
        return by_deviance(outcomes, ratios, "min", _REMEDIES)

    def facts(self, tuned: "Tuned") -> dict[str, Any]:
        at = {name: values[tuned.place].item() for name, values in tuned.results.items()}
        chosen_by = "--valid" if self.valid else f"{self.folds or _FOLDS} folds"
        return {
            "chosen_by": chosen_by + (f", grouped by {self.group}" if self.group else ""),
            "alpha": at["alpha"],
            "held_out_deviance": at["deviance"],
            "std_error": at["std_error"],
            "nonzero": at["nonzero"],
        }
