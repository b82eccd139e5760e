"""The workloads in other libraries. Sampling their data and initial weights is not timed.

Each factory returns None for a workload that it does not support.
"""

import warnings

import numpy as np
lazy import numba
lazy import torch
lazy from sklearn.linear_model import Perceptron
lazy from sklearn.metrics import log_loss
lazy from sklearn.neural_network import MLPClassifier, MLPRegressor

from experiments.benchmarks.workloads import LEARNING_RATE, Runner, Workload

MAX_SEQUENTIAL_SEEDS = 8  # a Python loop has a constant cost per seed, so a few seeds measure it


def _sample_numpy_inputs(
    workload: Workload, seed_count: int
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The initial weights, inputs and targets, each with a leading seed axis."""
    params, data, _ = workload.sample_batched_inputs(seed_count)
    return [np.array(matrix) for matrix in params], np.array(data.x), np.array(data.y)


def make_sklearn_runner(workload: Workload) -> Runner | None:
    """A loop over scikit-learn's perceptron or MLP, from the same initial weights."""
    if workload.method not in ("perceptron", "adam") or workload.patience or workload.until_solved:
        return None
    params, xs, ys = _sample_numpy_inputs(workload, min(workload.seeds, MAX_SEQUENTIAL_SEEDS))

    def train_perceptron(x: np.ndarray, y: np.ndarray, matrix: np.ndarray) -> float:
        model = Perceptron(max_iter=workload.epochs, tol=None, shuffle=workload.shuffle)
        return 1 - model.fit(x, y, matrix[:, :-1].copy(), matrix[:, -1].copy()).score(x, y)

    def train_mlp(x: np.ndarray, y: np.ndarray, *matrices: np.ndarray) -> float:
        is_classifier = workload.sizes[-1] > 1
        model = (MLPClassifier if is_classifier else MLPRegressor)(
            hidden_layer_sizes=workload.sizes[1:-1],
            activation="tanh",
            alpha=0,
            learning_rate_init=LEARNING_RATE,
            batch_size=workload.batch_size or len(x),
            shuffle=workload.shuffle,
            max_iter=1,
            warm_start=True,
            n_iter_no_change=workload.epochs,
        ).fit(x, y)
        model.coefs_ = [matrix[:, :-1].T.copy() for matrix in matrices]
        model.intercepts_ = [matrix[:, -1].copy() for matrix in matrices]
        model.set_params(max_iter=workload.epochs).fit(x, y)
        if is_classifier:
            return log_loss(y, model.predict_proba(x))
        return np.mean((model.predict(x) - y) ** 2)

    def run_workload() -> np.ndarray:
        train = train_perceptron if workload.is_perceptron else train_mlp
        with warnings.catch_warnings(action="ignore"):  # ConvergenceWarning, at max_iter
            return np.array(list(map(train, xs, ys, *params)))

    return run_workload


def make_torch_runner(workload: Workload) -> Runner | None:
    """A `torch.func` ensemble: one vmapped loss, and fused Adam over the stacked weights."""
    if workload.method != "adam" or workload.patience or workload.seeds == 1:
        return None
    params, xs, ys = _sample_numpy_inputs(workload, workload.seeds)
    x, y = torch.tensor(xs), torch.tensor(ys)

    @torch.func.vmap
    def compute_loss(
        layers: list[list[torch.Tensor]], x: torch.Tensor, y: torch.Tensor
    ) -> torch.Tensor:
        for w, b in layers[:-1]:
            x = torch.tanh(torch.addmm(b, x, w))
        outputs = torch.addmm(layers[-1][1], x, layers[-1][0])
        if outputs.shape[1] == 1:
            return ((outputs[:, 0] - y) ** 2).mean()
        return torch.nn.functional.cross_entropy(outputs, y.long())

    def run_workload() -> np.ndarray:
        pairs = [(matrix[..., :-1].swapaxes(1, 2).copy(), matrix[..., -1]) for matrix in params]
        layers = [[torch.tensor(array, requires_grad=True) for array in pair] for pair in pairs]
        tensors = [tensor for pair in layers for tensor in pair]
        optimizer = torch.optim.Adam(tensors, LEARNING_RATE, fused=True)
        seed_indices = torch.arange(workload.seeds)[:, None]
        for _ in range(workload.epochs):
            batches = [(x, y)]
            if workload.batch_size:
                row_indices = torch.rand(y.shape).argsort(dim=1).split(workload.batch_size, dim=1)
                batches = [(x[seed_indices, rows], y[seed_indices, rows]) for rows in row_indices]
            for batch in batches:
                optimizer.zero_grad()
                compute_loss(layers, *batch).sum().backward()
                optimizer.step()
        return compute_loss(layers, x, y).detach().numpy()

    return run_workload


def make_numba_runner(workload: Workload) -> Runner | None:
    """A compiled perceptron loop, parallel over the seeds."""
    if workload.method != "perceptron" or workload.shuffle:
        return None
    [matrices], x, y = _sample_numpy_inputs(workload, workload.seeds)
    signed_rows = y[..., None] * np.concatenate([x, np.ones_like(x[..., :1])], axis=-1)

    @numba.njit(parallel=True, fastmath=True)
    def train_perceptrons(
        initial_weights: np.ndarray, signed_rows: np.ndarray, epochs: int
    ) -> np.ndarray:
        weights = np.empty_like(initial_weights)
        for seed in numba.prange(len(signed_rows)):
            w, rows = initial_weights[seed].copy(), signed_rows[seed]
            for _ in range(epochs):
                has_converged = True
                for row in range(len(rows)):
                    score = np.float32(0)
                    for column in range(len(w)):
                        score += w[column] * rows[row, column]
                    if score <= 0:
                        has_converged = False
                        for column in range(len(w)):
                            w[column] += rows[row, column]
                if has_converged:
                    break
            weights[seed] = w
        return weights

    def run_workload() -> np.ndarray:
        weights = train_perceptrons(matrices[:, 0], signed_rows, workload.epochs)
        return np.mean(signed_rows @ weights[..., None] <= 0, axis=(1, 2))

    return run_workload
