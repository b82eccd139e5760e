"""Synthetic datasets, as functions of a PRNG key.

Class labels are −1 and +1. Every float argument may be traced.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxnn.data.batch import Data
from jaxnn.data.shuffling import generate_permutation

# Mean marks in maths, English and history: the English course (+1), then the maths course (−1).
STUDENT_MEANS = ((50.0, 85.0, 70.0), (60.0, 55.0, 60.0))

GATES = {
    "and": (-1, -1, -1, 1),
    "or": (-1, 1, 1, 1),
    "nand": (1, 1, 1, -1),
    "nor": (1, -1, -1, -1),
    "xor": (-1, 1, 1, -1),
    "xnor": (1, -1, -1, 1),
}

# From a curve parameter in [0, 1) and a label, to the two coordinates of a point.
type Curve = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


@partial(jax.jit, static_argnames=("rows", "scores", "separable"))
def students(
    key: jax.Array,
    rows: int = 100,
    *,
    scores: int = 2,
    spread: ArrayLike = 5.0,
    separable: bool = True,
    margin: ArrayLike = 1.0,
) -> Data:
    """Two Gaussian classes: the exam marks of students on two courses, in random order.

    60% of the rows have the mean (50, 85, 70) and the label +1, and 40% have the mean
    (60, 55, 60) and the label −1. The means are cut to `scores` features, or repeated.

    Args:
        key: A PRNG key.
        rows: The number of rows.
        scores: The number of features.
        spread: The standard deviation of each feature.
        separable: Whether to guarantee linear separability. A point that is less than `margin`
            on its own side of the hyperplane midway between the means is reflected to that side.
        margin: The minimum distance from that hyperplane, with `separable`.

    Returns:
        `Data` with `x` of shape `(rows, scores)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.students, jax.random.key(0)).x.shape
        (100, 2)
    """
    marks_key, labels_key = jax.random.split(key)
    y = _sample_labels(labels_key, rows, 0.6)
    english, maths = (np.resize(means, (1, scores)) for means in STUDENT_MEANS)
    midpoint, offset = jnp.asarray((english + maths) / 2), jnp.asarray((english - maths) / 2)
    x = y[:, None] * offset + spread * jax.random.normal(marks_key, (rows, scores))
    if separable:
        normal = offset / jnp.linalg.norm(offset)
        violation = jnp.maximum(margin - y * jnp.sum(x * normal, axis=1), 0)
        x += 2 * (y * violation)[:, None] * normal
    return Data(midpoint + x, y)


def gate(key: jax.Array, name: str, *, noise: ArrayLike = 0.0) -> Data:
    """The truth table of a two-input logic gate, with false as −1 and true as +1.

    Args:
        key: A PRNG key for the noise.
        name: "and", "or", "nand", "nor", "xor" or "xnor", in either case.
        noise: The standard deviation of Gaussian noise on the inputs.

    Returns:
        `Data` with `x` of shape `(4, 2)` and `y` of shape `(4,)`.

    Raises:
        ValueError: If `name` is unknown.

    Examples:
        >>> import jax, jaxnn
        >>> jaxnn.datasets.gate(jax.random.key(0), "xor").y.tolist()
        [-1.0, 1.0, 1.0, -1.0]
    """
    if name.lower() not in GATES:
        raise ValueError(f"name must be one of the gates {', '.join(GATES)}; got {name!r}.")
    return Data(_add_noise(key, corners(2), noise), jnp.array(GATES[name.lower()], float))


def parity(key: jax.Array, bits: int = 3, *, noise: ArrayLike = 0.0) -> Data:
    """The vertices of the ±1 hypercube, labelled +1 where an odd number of inputs are +1.

    Args:
        key: A PRNG key for the noise.
        bits: The number of inputs.
        noise: The standard deviation of Gaussian noise on the inputs.

    Returns:
        `Data` with `x` of shape `(2**bits, bits)` and `y` of shape `(2**bits,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.parity, jax.random.key(0)).x.shape
        (8, 3)
    """
    x = corners(bits)
    return Data(_add_noise(key, x, noise), -jnp.prod(-x, axis=1))


def corners(bits: int) -> jax.Array:
    """The vertices of the ±1 hypercube, in the order of a truth table.

    Args:
        bits: The number of dimensions.

    Returns:
        An array of shape `(2**bits, bits)`.

    Examples:
        >>> import jaxnn
        >>> jaxnn.datasets.corners(2).tolist()
        [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]]
    """
    return jnp.asarray(2.0 * np.indices((2,) * bits).reshape(bits, -1).T - 1)


def teacher(key: jax.Array, inputs: int = 20) -> jax.Array:
    """The unit normal of the hyperplane that labels `teacher_student` for the same key.

    Args:
        key: A PRNG key.
        inputs: The number of features.

    Returns:
        An array of shape `(inputs,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.teacher, jax.random.key(0)).shape
        (20,)
    """
    w = jax.random.normal(jax.random.fold_in(key, 0), (inputs,))
    return w / jnp.linalg.norm(w)


def teacher_student(key: jax.Array, rows: int = 100, inputs: int = 20) -> Data:
    """Standard normal inputs, labelled sign(w · x) for the random unit vector w of `teacher`.

    Args:
        key: A PRNG key, for both the inputs and w.
        rows: The number of rows.
        inputs: The number of features.

    Returns:
        `Data` with `x` of shape `(rows, inputs)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.teacher_student, jax.random.key(0)).x.shape
        (100, 20)
    """
    x = jax.random.normal(jax.random.fold_in(key, 1), (rows, inputs))
    is_positive = jnp.sum(x * teacher(key, inputs)[None], axis=1) > 0
    return Data(x, jnp.where(is_positive, 1.0, -1.0).astype(x.dtype))


def random_labels(key: jax.Array, rows: int = 40, inputs: int = 20) -> Data:
    """Standard normal inputs, with independent labels that are ±1 with equal probability.

    Args:
        key: A PRNG key.
        rows: The number of rows.
        inputs: The number of features.

    Returns:
        `Data` with `x` of shape `(rows, inputs)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.random_labels, jax.random.key(0)).x.shape
        (40, 20)
    """
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, (rows, inputs))
    return Data(x, jax.random.rademacher(y_key, (rows,), x.dtype))


def moons(key: jax.Array, rows: int = 100, *, noise: ArrayLike = 0.1) -> Data:
    """Two interleaved half circles, as balanced classes in random order.

    Args:
        key: A PRNG key.
        rows: The number of rows.
        noise: The standard deviation of Gaussian noise on the inputs.

    Returns:
        `Data` with `x` of shape `(rows, 2)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.moons, jax.random.key(0)).x.shape
        (100, 2)
    """

    def compute_point(t: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        return y * (jnp.cos(jnp.pi * t) - 0.5), y * (jnp.sin(jnp.pi * t) - 0.25)

    return _sample_curves(key, rows, noise, compute_point)


def circles(
    key: jax.Array, rows: int = 100, *, inner: ArrayLike = 0.5, noise: ArrayLike = 0.05
) -> Data:
    """A circle (+1) inside the unit circle (−1), as balanced classes in random order.

    Args:
        key: A PRNG key.
        rows: The number of rows.
        inner: The radius of the inner circle.
        noise: The standard deviation of Gaussian noise on the inputs.

    Returns:
        `Data` with `x` of shape `(rows, 2)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.circles, jax.random.key(0)).x.shape
        (100, 2)
    """

    def compute_point(t: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        radius = jnp.where(y > 0, inner, 1.0)
        return radius * jnp.cos(2 * jnp.pi * t), radius * jnp.sin(2 * jnp.pi * t)

    return _sample_curves(key, rows, noise, compute_point)


def spirals(
    key: jax.Array, rows: int = 200, *, turns: ArrayLike = 1.5, noise: ArrayLike = 0.02
) -> Data:
    """Two interleaved spirals out to radius 1, as balanced classes in random order.

    Args:
        key: A PRNG key.
        rows: The number of rows.
        turns: The number of revolutions of each spiral.
        noise: The standard deviation of Gaussian noise on the inputs.

    Returns:
        `Data` with `x` of shape `(rows, 2)` and `y` of shape `(rows,)`.

    Examples:
        >>> import jax, jaxnn
        >>> jax.eval_shape(jaxnn.datasets.spirals, jax.random.key(0)).x.shape
        (200, 2)
    """

    def compute_point(t: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        radius, angle = 0.1 + 0.9 * jnp.sqrt(t), 2 * jnp.pi * turns * jnp.sqrt(t)
        return y * radius * jnp.cos(angle), y * radius * jnp.sin(angle)

    return _sample_curves(key, rows, noise, compute_point)


def sampled(
    key: jax.Array,
    function: Callable[..., jax.Array],
    rows: int = 200,
    *,
    low: ArrayLike = -1.0,
    high: ArrayLike = 1.0,
    inputs: int = 1,
    noise: ArrayLike = 0.0,
    even: bool = False,
) -> Data:
    """A regression dataset: the values of a function at uniform random points, or on a grid.

    Args:
        key: A PRNG key.
        function: `function(x_1, …, x_inputs)` takes one array per feature, and returns the targets.
        rows: The number of rows.
        low: The lower bound of every feature.
        high: The upper bound of every feature.
        inputs: The number of features.
        noise: The standard deviation of Gaussian noise on the targets.
        even: Whether to use a regular grid that includes both bounds.

    Returns:
        `Data` with `x` of shape `(rows, inputs)`.

    Raises:
        ValueError: With `even`, if `rows` is not an integer to the power `inputs`.

    Examples:
        >>> import jax, jaxnn
        >>> sample = lambda key: jaxnn.datasets.sampled(key, jax.numpy.hypot, 9, inputs=2)
        >>> jax.eval_shape(sample, jax.random.key(0)).x.shape
        (9, 2)
    """
    x_key, noise_key = jax.random.split(key)
    if even:
        axis_size = round(rows ** (1 / inputs))
        if axis_size**inputs != rows:
            raise ValueError(
                f"With even=True and inputs={inputs}, rows must be an integer to the power "
                f"{inputs}; got {rows}. Use {axis_size**inputs}."
            )
        axes = [jnp.linspace(low, high, axis_size)] * inputs
        x = jnp.stack(jnp.meshgrid(*axes), -1).reshape(rows, -1)
    else:
        x = jax.random.uniform(x_key, (rows, inputs), minval=low, maxval=high)
    return Data(x, _add_noise(noise_key, jnp.asarray(function(*x.T), x.dtype), noise))


def _sample_curves(key: jax.Array, row_count: int, noise: ArrayLike, curve: Curve) -> Data:
    position_key, labels_key, noise_key = jax.random.split(key, 3)
    y = _sample_labels(labels_key, row_count, 0.5)
    x = jnp.stack(curve(jax.random.uniform(position_key, (row_count,)), y), axis=1)
    return Data(_add_noise(noise_key, x, noise), y)


def _sample_labels(key: jax.Array, row_count: int, positive_proportion: float) -> jax.Array:
    """Labels in random order, of which exactly `positive_proportion` are +1."""
    seed = jax.random.bits(key, dtype=jnp.uint32)
    permutation = generate_permutation(seed, jnp.zeros((), jnp.uint32), row_count)
    return jnp.where(permutation < round(positive_proportion * row_count), 1, -1).astype(float)


def _add_noise(key: jax.Array, values: jax.Array, noise: ArrayLike) -> jax.Array:
    if isinstance(noise, int | float) and noise == 0:
        return values  # independent of the key, so the seeds of a sweep share one array
    return values + noise * jax.random.normal(key, values.shape, values.dtype)
