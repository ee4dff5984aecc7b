"""Logistic and softmax regression as a user of plain PyTorch would fit them: autograd and `torch.optim.LBFGS`.

It is given every advantage that needs no tuning. The data is on the card in float32, the line search is on, and a
timed run stops at the first point that is good enough, which an untimed run has found beforehand.
"""

import contextlib
import time

import numpy as np
import torch
from torch.nn import functional

MOST_EVALUATIONS, MOST_SECONDS = 5000, 15  # of the untimed run


class Enough(Exception):
    pass


class TorchProblem:
    """The mean loss, plus alpha / 2 times the squared weights. Its parameters are the weights and the intercepts."""

    def __init__(self, X, y, alpha, softmax):
        self._single = X, y.long() if softmax else y.float()[:, None]
        self._double = X.double(), y.long() if softmax else y.double()[:, None]
        self._alpha, self._outputs = alpha, int(y.max()) + 1 if softmax else 1
        self._loss = functional.cross_entropy if softmax else functional.binary_cross_entropy_with_logits

    def parameters(self, coef, intercept):
        arrays = np.reshape(coef, (self._outputs, -1)), np.ravel(intercept)
        return [torch.tensor(array, dtype=torch.float64, device=self._single[0].device) for array in arrays]

    def _zeros(self):
        X = self._single[0]
        return [X.new_zeros(shape, requires_grad=True) for shape in ((self._outputs, X.shape[1]), (self._outputs,))]

    def _objective(self, X, y, w, b):
        return self._loss(functional.linear(X, w, b), y) + self._alpha / 2 * w.square().sum()

    def exact(self, parameters):
        return self._objective(*self._double, *(each.detach().double() for each in parameters)).item()

    def gradient_left(self, parameters):
        """The gradient's length here, over its length at zero."""

        def length(point):
            point = [each.detach().double().requires_grad_() for each in point]
            parts = torch.autograd.grad(self._objective(*self._double, *point), point)
            return torch.cat([part.flatten() for part in parts]).norm().item()

        return length(parameters) / length(self._zeros())

    def lbfgs(self, history, evaluations, is_enough=lambda parameters: False):
        """From zero, to the point at which it asks for one evaluation more than these, or that is enough."""
        parameters, left = self._zeros(), iter(range(evaluations))
        never = {"max_iter": 2 * MOST_EVALUATIONS, "tolerance_grad": 0, "tolerance_change": 0}
        optimiser = torch.optim.LBFGS(parameters, history_size=history, line_search_fn="strong_wolfe", **never)

        def closure():
            if is_enough(parameters) or next(left, None) is None:
                raise Enough
            optimiser.zero_grad()
            value = self._objective(*self._single, *parameters)
            value.backward()
            return value

        with contextlib.suppress(Enough):
            optimiser.step(closure)
        return parameters

    def evaluations_to(self, target, history):
        """How many it takes to bring the exact objective down to `target`, and whether they did."""
        values, deadline = [], time.monotonic() + MOST_SECONDS

        def is_enough(parameters):
            values.append(self.exact(parameters))
            return values[-1] <= target or time.monotonic() > deadline

        self.lbfgs(history, MOST_EVALUATIONS, is_enough)
        return len(values) - 1, values[-1] <= target
