"""Rows a second of minibatch SGD on the hinge loss, for the table `baselines` of simulation.py."""

import time

import numpy as np
import scipy.sparse as sp

import gramstep as gs

EPOCHS, RATE, DECAY = 3, 0.1, 1e-4  # the first epoch only warms up


def generated(shape, rows):
    """Sparse rows have a one in each of `shape.entries` fields, at a uniformly random level."""
    rng = np.random.default_rng(0)
    if shape.sparse:
        levels = shape.columns // shape.entries
        columns = rng.integers(levels, size=(rows, shape.entries)) + levels * np.arange(shape.entries)
        starts = np.arange(rows + 1) * shape.entries
        X = sp.csr_array((np.ones(columns.size, np.float32), columns.ravel(), starts), (rows, shape.columns))
    else:
        X = rng.standard_normal((rows, shape.columns), np.float32)
    return X, X @ rng.standard_normal(shape.columns, np.float32) > 0


def of_a_data_loader(X, y, batch):
    """The usual PyTorch loop, whose loader fetches rows one by one and stacks them."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    if sp.issparse(X):
        rows, model = X.indices.reshape(len(y), -1), torch.nn.EmbeddingBag(X.shape[1], 1, mode="sum")
    else:
        rows, model = X, torch.nn.Linear(X.shape[1], 1)
    signs = torch.from_numpy(np.where(y, 1, -1).astype(np.float32))
    loader = DataLoader(TensorDataset(torch.from_numpy(rows), signs), batch, shuffle=True)
    optimiser, ends = torch.optim.SGD(model.parameters(), RATE, weight_decay=DECAY), []
    for _ in range(EPOCHS):
        for features, targets in loader:
            optimiser.zero_grad()
            torch.relu(1 - targets * model(features)[:, 0]).mean().backward()
            optimiser.step()
        ends.append(time.perf_counter())
    return len(y) / np.mean(np.diff(ends))


def of_gramstep(X, y, batch):
    model = gs.LinearSVC(loss="hinge", C=1 / (DECAY * len(y)), solver=gs.SGD(batch, RATE, epochs=EPOCHS, s=1))
    return len(y) / np.mean(np.diff([epoch["seconds"] for epoch in model.fit(X, y).result_.history]))
