"""`partial_fit`, for the estimators that have one penalty."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from gramstep.core.arrays import Array
from gramstep.core.collective import refuse_differences, same_error_everywhere
from gramstep.core.errors import InputError, NoRowsError, check_number, warn
from gramstep.core.protocols import Communicator
from gramstep.data.encoding import frames
from gramstep.data.encoding.classes import own_classes
from gramstep.data.encoding.frames import GivenRows
from gramstep.data.encoding.records import as_frame
from gramstep.data.schema import Schema
from gramstep.estimators import parameters
from gramstep.estimators.base import LinearModel, job_of, with_origin
from gramstep.estimators.dask import on_workers
from gramstep.model.margins import as_rows
from gramstep.model.model import Model


class StreamingModel(LinearModel):
    _promised_classes: Array | None = None
    """Those that came with a first chunk that had no rows."""

    @on_workers
    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        classes: Any = None,
        offset: Any = None,
        forget: float = 1.0,
        comm: Any = None,
    ) -> Self:
        """Learn from one more chunk of rows, with no learning rate.

        The earlier rows, those of `fit` too, are kept as a quadratic, and the chunk is solved exactly beside it. So the
        model is close to what `fit` would give on all rows so far, and for least squares it is the same. A chunk may
        have one class, new levels or no rows. One that raises an error leaves the model as it was. `save` keeps the
        quadratic, so that a loaded model can go on.

        Parameters
        ----------
        $rows
        $sample_weight
        classes : array-like, default=None
            All the labels that will come. It is needed only if the first chunk lacks one.
        offset : float or array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            Added to each row's margin, such as the logarithm of an exposure.
        forget : float, default=1.0
            Multiplies the weight of all earlier rows, so that the model follows a drift.
        comm : mpi4py communicator or torch process group, default=None
            The ranks that learn together. Each passes its own part of the chunk and gets the whole model.

        Returns
        -------
        object
            This estimator, updated.

        Raises
        ------
        ValueError
            On bad input, and for the hinge, SGD, ADMM or ``class_weight="balanced"``.

        Examples
        --------
        >>> import gramstep as gs
        >>> model = gs.GLMRegressor().partial_fit([[0], [1]], [1, 3]).partial_fit([[0], [1]], [3, 7])
        >>> model.predict([[0], [1]]).round(3)
        array([2., 5.])
        """
        with self._running(comm) as (comm, observer):
            with same_error_everywhere(comm):
                check_number("forget", forget, "[0, 1]")
                earlier = replace(self._model(), stream=self._stream) if hasattr(self, "coef_") else None
                known = self._promised_classes if earlier is None else earlier.classes
                classes = _checked_classes(classes, known, self._specification().classifies)
                count = _length(X) + (y is not None and _length(y))
            state = "none"
            if earlier and comm.size > 1:
                state = parameters.exact_text(np.append(earlier.coef, earlier.intercept))
            settings = {"forget": str(float(forget)), "classes": str(classes), "the model so far": state}
            counts, everyones = zip(*comm.allgather((count, settings)), strict=True)
            refuse_differences(everyones)
            if not any(counts):
                model = without_rows(earlier, forget)
            elif earlier is None:
                model = updated_model(self, None, (X, y, sample_weight, offset), comm, classes, forget, observer)
            else:
                with same_error_everywhere(comm):
                    _check_roles(earlier, X := as_frame(X, earlier.schema), sample_weight, offset)
                schema = frames.grown_schema(X, earlier.schema, comm)
                with same_error_everywhere(comm):
                    reader = replace(earlier, schema=schema)
                    y = reader.target(X, y, sample_weight=sample_weight, offset=offset)
                    rows = reader.encoded(X), y, sample_weight, reader.total_offset(X, offset)
                    if schema == earlier.schema:
                        earlier.check_width(as_rows(rows[0]))
                model = updated_model(self, earlier, rows, comm, classes, forget, observer, schema)
        if model is None:
            self._promised_classes = classes
        return self if model is None else self._holding(model)


def _length(values: Any) -> int:
    """1 for what has none, so that the fit goes on to say what is wrong with it."""
    shape = getattr(values, "shape", None)
    return shape[0] if shape else len(values) if isinstance(values, list | tuple) else 1


def _check_roles(earlier: Model, X: Any, weight: Any, offset: Any) -> None:
    """Rows that lack the earlier ones' offset would spoil the model for good, where a prediction is only warned of."""
    schema = earlier.schema or Schema()
    if not _length(X):
        return
    if offset is None and schema.exposure and frames.exposure_of(X, schema) is None:
        raise InputError(f"X has no column {schema.exposure!r}, the model's exposure; add it, or pass offset=")
    if offset is None and earlier.expects_offset and not schema.exposure and frames.offset_in(X, schema) is None:
        raise InputError("the model was fitted with an offset; pass offset=, or offset=0 if none is meant")
    if weight is None and earlier.had_weights:
        warn("the model was fitted with weights, and these rows have none, so each counts 1; pass sample_weight=")


def _checked_classes(given: Any, known: Array | None, classifies: bool) -> Array | None:
    if given is None:
        return known
    if not classifies:
        raise InputError("classes= is for classifiers; leave it out")
    classes = own_classes(np.ravel(list(given) if isinstance(given, set) else given))
    if known is not None and classes.tolist() != known.tolist():
        raise InputError(f"classes={classes.tolist()} is not the same as on the last call, {known.tolist()}")
    if len(classes) < 2:
        raise InputError(f"classes={classes.tolist()} must have at least 2 classes")
    return classes


def without_rows(earlier: Model | None, forget: float) -> Model | None:
    """After a chunk that has none. The coefficients wait for the next."""
    from gramstep.fitting.streaming.update import stream_of

    return earlier and replace(earlier, stream=stream_of(earlier).times(forget).stored())


def updated_model(
    estimator: LinearModel,
    earlier: Model | None,
    rows: GivenRows,
    comm: Communicator,
    classes: Array | None,
    forget: float = 1.0,
    observer: Any = None,
    schema: Schema | None = None,
) -> Model | None:
    """Collective. After an `earlier` model X is encoded already, by a `schema` that may have further columns."""
    from gramstep.fitting.streaming.update import update

    try:
        job = job_of(estimator, rows, comm, schema=schema or (Schema() if earlier else None))
        model = update(job, earlier, classes, forget, observer)
    except NoRowsError:
        return without_rows(earlier, forget)
    return with_origin(replace(model, schema=schema) if earlier else model, estimator)
