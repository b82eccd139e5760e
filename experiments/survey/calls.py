"""Explicit calls, for the functions that no generic pattern supports.

In each lambda, `f` is the function under test and `d` is the `Inputs` that draws its arguments.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg
from jax.scipy.spatial.transform import Rotation, Slerp

from experiments import PyTree
from experiments.survey.discovery import Function, qualify_names
from experiments.survey.inputs import LENGTH, MATRIX, ORDER, Call, Inputs

ROWS, COLUMNS = MATRIX
VECTOR = (LENGTH,)
CUBE = 6, 10, 14
RIGHT_OPERAND = COLUMNS, 7  # of a matrix product with a MATRIX


def _qualify_calls(module: str, calls: dict[str, Call]) -> dict[str, Call]:
    return {name: call for names, call in calls.items() for name in qualify_names(module, names)}


def _call_rotation(rotation_type: type[Rotation], inputs: Inputs) -> PyTree:
    first = rotation_type.from_quat(inputs.draw_real((100, 4)))
    second = rotation_type.from_rotvec(inputs.draw_real((100, 3), -1, 1))
    third = rotation_type.from_euler("xyz", inputs.draw_real((100, 3), -1, 1))
    return (
        (first * second.inv()).apply(inputs.draw_real((100, 3))),
        (first.as_matrix(), first.magnitude(), second.as_mrp(), second.mean().as_matrix()),
        (third.as_euler("zyx"), rotation_type.from_matrix(third.as_matrix()).as_rotvec()),
    )


def _call_slerp(slerp_type: type[Slerp], inputs: Inputs) -> PyTree:
    slerp = slerp_type.init(
        inputs.draw_increasing(20), Rotation.from_rotvec(inputs.draw_real((20, 3), -1, 1))
    )
    return slerp(inputs.draw_real((100,), -2.5, 2.5)).as_matrix()


def _call_kde(kde_type: Function, inputs: Inputs) -> PyTree:
    kde, scalar_kde = kde_type(inputs.draw_real((3, 100))), kde_type(inputs.draw_vector(100))
    return (
        (
            kde.pdf(inputs.draw_real((3, 30))),
            kde.logpdf(inputs.draw_real((3, 30))),
            kde.resample(inputs.key, (30,)),
        ),
        (
            kde.integrate_gaussian(inputs.draw_vector(3), inputs.draw_positive_definite(3)),
            kde.integrate_kde(kde),
        ),
        scalar_kde.integrate_box_1d(-1.0, 1.0),
    )


def _call_minimize(minimize: Function, inputs: Inputs) -> PyTree:
    matrix, target = inputs.draw_positive_definite(), inputs.draw_vector(ORDER)

    def compute_loss(x: jax.Array) -> jax.Array:
        return (x - target) @ matrix @ (x - target)

    return minimize(compute_loss, inputs.draw_vector(ORDER), method="BFGS", options={"maxiter": 4})


def _call_polydiv(polydiv: Function, inputs: Inputs) -> PyTree:
    """The remainder has degree 2. Its higher coefficients are 0 plus rounding error."""
    quotient, remainder = polydiv(inputs.draw_vector(ORDER), inputs.draw_real((4,), 1, 2))
    return quotient, remainder[-3:]


def _call_multinomial(density: Function, inputs: Inputs) -> PyTree:
    counts = inputs.draw_integer((8,), 0, 4)
    return density(counts, counts.sum(), inputs.draw_simplex((8,)))


def _call_truncnorm(function: Function, x: jax.Array, inputs: Inputs) -> PyTree:
    return function(x, inputs.draw_real(low=-3, high=-1.2), inputs.draw_real(low=1.2, high=3))


def _call_with_rbg_key(make_key: Function, inputs: Inputs) -> PyTree:
    seed = inputs.draw_integer((), 0, 2**30)
    return make_key(seed), jax.random.uniform(make_key(seed, impl="rbg"), MATRIX)


# These results are independent of the PRNG key.
CONSTANT_CALLS = {
    **_qualify_calls(
        "numpy",
        {
            "arange bartlett blackman hamming hanning": lambda f, d: f(LENGTH),
            "diag_indices identity tril_indices triu_indices": lambda f, d: f(ROWS),
            "diag_indices_from tril_indices_from triu_indices_from": lambda f, d: f(
                d.draw_square()
            ),
            "empty indices ones zeros": lambda f, d: f(MATRIX),
            "empty_like ones_like zeros_like": lambda f, d: f(d.draw_real()),
            "eye tri": lambda f, d: f(*MATRIX),
            "fft.fftfreq fft.rfftfreq": lambda f, d: f(LENGTH),
            "from_dlpack": lambda f, d: f(np.arange(LENGTH, dtype=np.float32)),
            "frombuffer": lambda f, d: f(bytes(range(256)), np.uint8),
            "fromstring": lambda f, d: f("1 2 3", sep=" "),
            "mask_indices": lambda f, d: f(ROWS, jnp.triu, size=ROWS * (ROWS + 1) // 2),
        },
    ),
    **_qualify_calls(
        "scipy",
        {
            "linalg.dft linalg.hadamard linalg.helmert linalg.hilbert": lambda f, d: f(16),
            "linalg.invhilbert linalg.invpascal linalg.pascal": lambda f, d: f(8),
            "special.bernoulli": lambda f, d: f(20),
        },
    ),
    **_qualify_calls("nn.initializers", {"ones zeros": lambda f, d: f(d.key, MATRIX)}),
}

_NUMPY_CALLS: dict[str, Call] = {
    "all": lambda f, d: (
        f(d.draw_boolean(probability=0.999)),
        f(d.draw_boolean(probability=0.97), 0),
    ),
    "allclose": lambda f, d: f(d.draw_real(), d.draw_real(), atol=5.8),
    "angle conj conjugate imag real sort_complex": lambda f, d: f(d.draw_complex()),
    "any": lambda f, d: (
        f(d.draw_boolean(probability=0.001)),
        f(d.draw_boolean(probability=0.03), 0),
    ),
    "apply_along_axis": lambda f, d: f(jnp.cumsum, 0, d.draw_real()),
    "apply_over_axes": lambda f, d: f(jnp.sum, d.draw_real(CUBE), (0, 2)),
    "argpartition partition top_k": lambda f, d: (f(d.draw_real(), 7), f(d.draw_vector(), 7)),
    "argsort sort": lambda f, d: (f(d.draw_vector()), f(d.draw_integer(), axis=0)),
    "argwhere flatnonzero nonzero": lambda f, d: f(d.draw_boolean(), size=LENGTH),
    "array_equal array_equiv": lambda f, d: f(
        d.draw_boolean(MATRIX, 5e-4), d.draw_boolean(MATRIX, 5e-4)
    ),
    "array_split dsplit hsplit split vsplit": lambda f, d: f(d.draw_real(CUBE), 2),
    "astype": lambda f, d: f(d.draw_real(), jnp.int32),
    "atleast_1d atleast_2d atleast_3d": lambda f, d: f(d.draw_vector(), d.draw_real(())),
    "bincount": lambda f, d: f(d.draw_integer(VECTOR), d.draw_vector(), length=10),
    "block": lambda f, d: f(
        [[d.draw_real(), d.draw_real((ROWS, 3))], [d.draw_real((2, COLUMNS + 3))]]
    ),
    "broadcast_arrays": lambda f, d: f(d.draw_real((ROWS, 1)), d.draw_vector(COLUMNS)),
    "broadcast_to": lambda f, d: f(d.draw_vector(COLUMNS), MATRIX),
    "choose": lambda f, d: f(
        d.draw_integer(high=3), [d.draw_real(), d.draw_real(), d.draw_real()], mode="clip"
    ),
    "clip": lambda f, d: f(d.draw_real(), -d.draw_probability(), d.draw_probability()),
    "column_stack concat concatenate dstack hstack stack vstack": lambda f, d: f(
        [d.draw_real(), d.draw_real()]
    ),
    "compress": lambda f, d: f(d.draw_boolean((ROWS,)), d.draw_real(), axis=0, size=12),
    "convolve correlate polyadd polymul polysub": lambda f, d: f(d.draw_vector(), d.draw_vector(9)),
    "count_nonzero": lambda f, d: (f(d.draw_integer()), f(d.draw_integer(), axis=0)),
    "cross linalg.cross": lambda f, d: f(d.draw_real((200, 3)), d.draw_real((200, 3))),
    "cumprod cumulative_prod prod": lambda f, d: f(d.draw_real(low=0.5, high=1.5), axis=0),
    "delete": lambda f, d: f(
        d.draw_real(), d.draw_permutation(ROWS)[:5], 0, assume_unique_indices=True
    ),
    "diagflat": lambda f, d: f(d.draw_real((5, 7))),
    "digitize": lambda f, d: f(d.draw_real(), d.draw_increasing(30)),
    "dot matmul linalg.matmul": lambda f, d: f(d.draw_real(), d.draw_real(RIGHT_OPERAND)),
    "einsum": lambda f, d: f(
        "ij,jk,il->lk", d.draw_real(), d.draw_real(RIGHT_OPERAND), d.draw_real((ROWS, 3))
    ),
    "expand_dims rollaxis": lambda f, d: f(d.draw_real(), 1),
    "extract": lambda f, d: f(d.draw_boolean(), d.draw_real(), size=LENGTH),
    "fill_diagonal": lambda f, d: f(d.draw_real(), d.draw_vector(ROWS), inplace=False),
    "fmax fmin": lambda f, d: f(d.draw_with_values(np.nan), d.draw_real()),
    "fromfunction": lambda f, d: f(lambda i, j: d.draw_real(()) * i + j, MATRIX),
    "frompyfunc": lambda f, d: f(jnp.hypot, 2, 1).accumulate(d.draw_real()),
    "full": lambda f, d: f(MATRIX, d.draw_real(())),
    "full_like": lambda f, d: f(d.draw_real(), d.draw_real(())),
    "gcd lcm": lambda f, d: f(d.draw_integer(high=1000), d.draw_integer(high=1000)),
    "geomspace linspace logspace": lambda f, d: f(
        d.draw_positive((ROWS,)), d.draw_positive((ROWS,))
    ),
    "histogram2d": lambda f, d: f(d.draw_vector(), d.draw_vector(), bins=(6, 9)),
    "histogramdd": lambda f, d: f(d.draw_real((LENGTH, 3)), bins=(3, 4, 6)),
    "insert": lambda f, d: f(d.draw_vector(), d.draw_integer((9,), 0, LENGTH), d.draw_vector(9)),
    "interp": lambda f, d: f(d.draw_real(), d.draw_increasing(30), d.draw_vector(30)),
    "intersect1d setdiff1d setxor1d union1d": lambda f, d: f(
        d.draw_integer(VECTOR, 0, 600), d.draw_integer((300,), 0, 600), size=200
    ),
    "isclose": lambda f, d: f(d.draw_real(), d.draw_real(), atol=1),
    "iscomplex isreal": lambda f, d: f(d.draw_real() + 1j * d.draw_integer(high=2)),
    "isfinite isinf isnan isneginf isposinf nan_to_num": lambda f, d: f(
        d.draw_with_values(np.nan, np.inf, -np.inf)
    ),
    "isin": lambda f, d: f(d.draw_integer(high=100), d.draw_integer((30,), 0, 100)),
    "ix_ meshgrid": lambda f, d: f(d.draw_integer((ROWS,)), d.draw_integer((COLUMNS,))),
    "kaiser": lambda f, d: f(LENGTH, d.draw_positive(())),
    "kron": lambda f, d: f(d.draw_real((6, 10)), d.draw_real((7, 3))),
    "ldexp": lambda f, d: f(d.draw_real(), d.draw_integer()),
    "lexsort": lambda f, d: f(d.draw_integer((3, LENGTH))),
    "matvec": lambda f, d: f(d.draw_real(), d.draw_vector(COLUMNS)),
    "moveaxis swapaxes": lambda f, d: f(d.draw_real(CUBE), 0, 2),
    """nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin nanstd nansum
    nanvar""": lambda f, d: (
        f(d.draw_with_values(np.nan)),
        f(d.draw_with_values(np.nan), axis=0),
    ),
    "nancumprod nanprod": lambda f, d: f(d.draw_with_values(np.nan), axis=0),
    "nanpercentile nanquantile": lambda f, d: f(
        d.draw_with_values(np.nan), d.draw_probability((3,)), 1
    ),
    "outer linalg.outer": lambda f, d: f(d.draw_vector(ROWS), d.draw_vector(COLUMNS)),
    "packbits": lambda f, d: f(d.draw_boolean()),
    "pad": lambda f, d: [
        f(d.draw_real(), ((1, 2), (3, 4)), mode) for mode in ("constant", "reflect", "mean")
    ],
    "percentile quantile": lambda f, d: f(d.draw_real(), d.draw_probability((3,)), 1),
    "permute_dims": lambda f, d: f(d.draw_real(CUBE), (2, 0, 1)),
    "piecewise": lambda f, d: f(
        d.draw_real(), [d.draw_boolean(), d.draw_boolean()], [jnp.sin, jnp.abs, 1.0]
    ),
    "place": lambda f, d: f(d.draw_real(), d.draw_boolean(), d.draw_vector(30), inplace=False),
    "poly": lambda f, d: f(d.draw_real((ORDER,), -1, 1)),
    "polyder polyint": lambda f, d: f(d.draw_vector()),
    "polydiv": _call_polydiv,
    "polyfit": lambda f, d: f(d.draw_vector(), d.draw_vector(), 3),
    "polyval": lambda f, d: f(d.draw_vector(6), d.draw_real()),
    "put": lambda f, d: f(
        d.draw_real(), d.draw_permutation(LENGTH)[:99], d.draw_vector(99), inplace=False
    ),
    "put_along_axis": lambda f, d: f(
        d.draw_real(), d.draw_integer((ROWS, 1)), d.draw_real((ROWS, 1)), 1, inplace=False
    ),
    "ravel_multi_index": lambda f, d: f((d.draw_integer(), d.draw_integer()), (8, 11), mode="clip"),
    "repeat": lambda f, d: f(
        d.draw_vector(), d.draw_integer(VECTOR, 0, 4), total_repeat_length=700
    ),
    "reshape": lambda f, d: f(d.draw_real(), (30, 32), order="F"),
    "resize": lambda f, d: f(d.draw_real(), (30, 50)),
    "roll": lambda f, d: f(d.draw_real(), d.draw_integer(()), axis=1),
    "roots": lambda f, d: f(d.draw_positive((ORDER,)), strip_zeros=False),
    "searchsorted": lambda f, d: f(d.draw_increasing(LENGTH), d.draw_real()),
    "select": lambda f, d: f([d.draw_boolean(), d.draw_boolean()], [d.draw_real(), d.draw_real()]),
    "squeeze": lambda f, d: f(d.draw_real((ROWS, 1, COLUMNS))),
    "take": lambda f, d: f(d.draw_real(), d.draw_integer((30,), -COLUMNS, COLUMNS), axis=1),
    "take_along_axis": lambda f, d: f(d.draw_real(), d.draw_integer((ROWS, 9), 0, COLUMNS), axis=1),
    "tile": lambda f, d: f(d.draw_real(), (2, 3)),
    "unique unique_all unique_counts unique_inverse unique_values": lambda f, d: f(
        d.draw_integer(VECTOR, 0, 300), size=300
    ),
    "unpackbits": lambda f, d: f(d.draw_integer(high=256).astype(jnp.uint8)),
    "unravel_index": lambda f, d: f(d.draw_integer(high=800), CUBE),
    "vander": lambda f, d: f(d.draw_vector(), 6),
    "vecmat": lambda f, d: f(d.draw_vector(ROWS), d.draw_real()),
    "vectorize": lambda f, d: f(jnp.dot, signature="(n),(n)->()")(d.draw_real(), d.draw_real()),
    "where": lambda f, d: f(d.draw_boolean(), d.draw_real(), d.draw_real()),
    # The scalar types, which cast an array.
    """bfloat16 cdouble complex128 complex64 complex_ csingle double float16
    float32 float4_e2m1fn float64 float6_e2m3fn float6_e3m2fn float8_e3m4 float8_e4m3
    float8_e4m3b11fnuz float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e5m3fnu
    float8_e8m0fnu float_ single""": lambda f, d: f(d.draw_positive()),
    """bool bool_ int1 int16 int2 int32 int4 int64 int8 int_ uint uint16 uint2 uint32 uint4
    uint64 uint8""": lambda f, d: f(d.draw_integer()),
    "linalg.lstsq": lambda f, d: f(d.draw_real((COLUMNS, ORDER)), d.draw_real(RIGHT_OPERAND)),
    "linalg.matrix_power": lambda f, d: f(d.draw_square(), -3),
    "linalg.matrix_rank": lambda f, d: f(d.draw_real() * d.draw_boolean((ROWS, 1))),
    "linalg.multi_dot": lambda f, d: f(
        [d.draw_real(), d.draw_real(RIGHT_OPERAND), d.draw_real((7, 11))]
    ),
    "linalg.solve": lambda f, d: f(d.draw_square(), d.draw_real((ORDER, 7))),
    "linalg.tensorinv": lambda f, d: f(d.draw_square().reshape(3, 5, ORDER)),
    "linalg.tensorsolve": lambda f, d: f(d.draw_square().reshape(3, 5, ORDER), d.draw_real((3, 5))),
}

_LINALG_CALLS: dict[str, Call] = {
    "block_diag": lambda f, d: f(d.draw_real(), d.draw_real((3, 7))),
    "cho_factor": lambda f, d: f(d.draw_positive_definite())[0],
    "cho_solve": lambda f, d: f(
        linalg.cho_factor(d.draw_positive_definite()), d.draw_real((ORDER, 7))
    ),
    "circulant companion fiedler fiedler_companion": lambda f, d: f(d.draw_positive((COLUMNS,))),
    "convolution_matrix": lambda f, d: f(d.draw_vector(COLUMNS), ROWS),
    "eigh_tridiagonal": lambda f, d: f(d.draw_vector(40), d.draw_vector(39), eigvals_only=True),
    "funm": lambda f, d: f(d.draw_positive_definite(), jnp.exp),
    "hankel toeplitz": lambda f, d: f(d.draw_vector(ROWS), d.draw_vector(COLUMNS)),
    "hessenberg": lambda f, d: f(d.draw_square(), calc_q=True),
    "leslie": lambda f, d: f(d.draw_positive((ROWS,)), d.draw_probability((ROWS - 1,))),
    "lu_solve": lambda f, d: f(linalg.lu_factor(d.draw_square()), d.draw_real((ORDER, 7))),
    "qr_multiply": lambda f, d: f(d.draw_real(), d.draw_real((7, ROWS))),
    "rsf2csf": lambda f, d: f(*linalg.schur(d.draw_square())),
    "solve": lambda f, d: f(d.draw_square(), d.draw_real((ORDER, 7))),
    "solve_sylvester": lambda f, d: f(
        d.draw_positive_definite(), d.draw_positive_definite(7), d.draw_real((ORDER, 7))
    ),
    "solve_triangular": lambda f, d: f(d.draw_positive_definite(), d.draw_real((ORDER, 7))),
}

_SPECIAL_CALLS: dict[str, Call] = {
    "bessel_jn": lambda f, d: f(d.draw_real(VECTOR, 2, 6), v=3, n_iter=20),
    "beta betaln gammainc gammaincc kl_div poch rel_entr xlog1py xlogy": lambda f, d: f(
        d.draw_positive(), d.draw_positive()
    ),
    "betainc betaincinv": lambda f, d: f(
        d.draw_positive(), d.draw_positive(), d.draw_probability()
    ),
    "boxcox boxcox1p": lambda f, d: f(d.draw_positive(), d.draw_real()),
    "comb": lambda f, d: f(d.draw_integer(low=10, high=20), d.draw_integer()),
    "exp1 factorial loggamma spence": lambda f, d: f(d.draw_positive()),
    "expn polygamma": lambda f, d: f(d.draw_integer(high=4), d.draw_positive()),
    "gammainccinv gammaincinv": lambda f, d: f(d.draw_positive(), d.draw_probability()),
    "hyp1f1": lambda f, d: f(d.draw_positive(), d.draw_positive(), d.draw_real()),
    "hyp2f1": lambda f, d: f(
        d.draw_positive(), d.draw_positive(), d.draw_positive(), d.draw_real(MATRIX, -0.8, 0.8)
    ),
    "iv jn kn yn": lambda f, d: f(2, d.draw_positive()),
    "lpmn": lambda f, d: f(4, 4, d.draw_probability((100,))),
    "lpmn_values": lambda f, d: f(4, 4, d.draw_probability((100,)), True),
    "multigammaln": lambda f, d: f(d.draw_real(low=2, high=6), 3),
    "ndtri_exp": lambda f, d: f(-d.draw_positive()),
    "sph_harm_y": lambda f, d: f(
        d.draw_integer(VECTOR, 2, 5),
        d.draw_integer(VECTOR, -2, 3),
        d.draw_real(VECTOR, 0.1, 3),
        d.draw_positive(VECTOR),
        n_max=4,
    ),
    "wofz": lambda f, d: f(d.draw_complex()),
    "zeta": lambda f, d: f(d.draw_real(low=1.5, high=6), d.draw_positive()),
}

_SCIPY_CALLS: dict[str, Call] = {
    "cluster.vq.vq": lambda f, d: f(d.draw_real((200, 3)), d.draw_real((9, 3))),
    "interpolate.RegularGridInterpolator": lambda f, d: f(
        (d.draw_increasing(ROWS), d.draw_increasing(COLUMNS)), d.draw_real()
    )(d.draw_real((200, 2), -2.5, 2.5)),
    "ndimage.map_coordinates": lambda f, d: f(
        d.draw_real(), list(d.draw_real((2, LENGTH), -1, ROWS)), 1
    ),
    "optimize.minimize": _call_minimize,
    """signal.convolve signal.convolve2d signal.correlate signal.correlate2d
    signal.fftconvolve""": lambda f, d: f(d.draw_real(), d.draw_real((3, 4))),
    "signal.csd": lambda f, d: f(d.draw_vector(), d.draw_vector(), nperseg=32),
    "signal.istft": lambda f, d: f(d.draw_complex((17, 30))),
    "signal.stft signal.welch": lambda f, d: f(d.draw_vector(), nperseg=32),
    "sparse.linalg.bicgstab sparse.linalg.cg sparse.linalg.gmres": lambda f, d: f(
        d.draw_positive_definite(), d.draw_vector(ORDER)
    ),
    "spatial.transform.Rotation": _call_rotation,
    "spatial.transform.Slerp": _call_slerp,
}

_STATS_CALLS: dict[str, Call] = {
    "bernoulli.cdf bernoulli.logpmf bernoulli.pmf": lambda f, d: f(
        d.draw_integer(high=2), d.draw_probability()
    ),
    "dirichlet.logpdf dirichlet.pdf": lambda f, d: f(
        d.draw_simplex((100, 4)).T, d.draw_positive((4,))
    ),
    "gaussian_kde": _call_kde,
    "mode rankdata": lambda f, d: f(d.draw_integer(), axis=1),
    "multinomial.logpmf multinomial.pmf": _call_multinomial,
    "multivariate_normal.logpdf multivariate_normal.pdf": lambda f, d: f(
        d.draw_real((100, 6)), d.draw_real((6,), -1, 1), d.draw_positive_definite(6)
    ),
    "logistic.isf logistic.ppf": lambda f, d: f(d.draw_probability()),
    """truncnorm.cdf truncnorm.logcdf truncnorm.logpdf truncnorm.logsf truncnorm.pdf
    truncnorm.sf""": lambda f, d: _call_truncnorm(f, d.draw_real(low=-1, high=1), d),
    "truncnorm.isf truncnorm.ppf": lambda f, d: _call_truncnorm(f, d.draw_probability(), d),
}

_NN_CALLS: dict[str, Call] = {
    "dot_product_attention": lambda f, d: f(*(d.draw_real((2, n, 3, 8)) for n in (12, 20, 20))),
    "one_hot": lambda f, d: f(d.draw_integer((100,)), 10),
    "scaled_dot_general": lambda f, d: f(
        d.draw_real(), d.draw_real(RIGHT_OPERAND), (((1,), (0,)), ((), ()))
    ),
    "scaled_matmul": lambda f, d: f(
        d.draw_real((2, 12, 32)),
        d.draw_real((2, 7, 32)),
        d.draw_positive((2, 12, 2)),
        d.draw_positive((2, 7, 2)),
    ),
    **_qualify_calls(
        "initializers",
        {
            "constant": lambda f, d: f(d.draw_real(()))(d.key, MATRIX),
            "delta_orthogonal": lambda f, d: f()(d.key, (3, 12, 20)),
            """glorot_normal glorot_uniform he_normal he_uniform kaiming_normal kaiming_uniform
        lecun_normal lecun_uniform normal orthogonal truncated_normal uniform xavier_normal
        xavier_uniform""": lambda f, d: f()(d.key, MATRIX),
            "variance_scaling": lambda f, d: f(2.0, "fan_avg", "normal")(d.key, MATRIX),
        },
    ),
}

_RANDOM_CALLS: dict[str, Call] = {
    "PRNGKey": lambda f, d: f(d.draw_integer((), 0, 2**30)),
    "ball": lambda f, d: f(d.key, 3, shape=(200,)),
    "categorical": lambda f, d: f(d.key, d.draw_real()),
    # Integer weights have exact cumulative sums, so rounding cannot select the adjacent element.
    "choice": lambda f, d: [
        f(d.key, d.draw_vector(), (99,), replace, 1.0 + d.draw_integer(VECTOR))
        for replace in (True, False)
    ],
    "clone key_data": lambda f, d: f(d.key),
    "dirichlet": lambda f, d: f(d.key, d.draw_positive()),
    "double_sided_maxwell": lambda f, d: f(d.key, d.draw_real(()), d.draw_positive(()), MATRIX),
    "fold_in": lambda f, d: f(d.key, d.draw_integer(())),
    "generalized_normal": lambda f, d: f(d.key, d.draw_positive(()), MATRIX),
    "key": _call_with_rbg_key,
    "multinomial": lambda f, d: f(
        d.key, d.draw_integer((COLUMNS,), 10, 99), d.draw_simplex((COLUMNS, 6))
    ),
    "multivariate_normal": lambda f, d: f(
        d.key, d.draw_vector(ORDER), d.draw_positive_definite(), (ROWS,)
    ),
    "orthogonal": lambda f, d: f(d.key, ORDER),
    "permutation": lambda f, d: f(d.key, d.draw_vector()),
    "poisson": lambda f, d: f(d.key, d.draw_real(low=0.5, high=30)),  # the algorithm changes at 10
    "randint": lambda f, d: f(d.key, MATRIX, d.draw_integer(), 1000),
    "split": lambda f, d: f(d.key, LENGTH),
    "triangular": lambda f, d: f(
        d.key, -d.draw_positive(), d.draw_probability(), 1 + d.draw_positive()
    ),
    "truncated_normal": lambda f, d: f(d.key, -d.draw_positive(), d.draw_positive()),
    "wald": lambda f, d: f(d.key, d.draw_positive()),
    "weibull_min": lambda f, d: f(d.key, d.draw_positive(), d.draw_positive(), MATRIX),
    "wrap_key_data": lambda f, d: f(d.draw_integer((LENGTH, 2), 0, 2**30).astype(jnp.uint32)),
}

CALLS = {
    **CONSTANT_CALLS,
    **_qualify_calls("numpy", _NUMPY_CALLS),
    **_qualify_calls("scipy", _SCIPY_CALLS),
    **_qualify_calls("scipy.linalg", _LINALG_CALLS),
    **_qualify_calls("scipy.special", _SPECIAL_CALLS),
    **_qualify_calls("scipy.stats", _STATS_CALLS),
    **_qualify_calls("nn", _NN_CALLS),
    **_qualify_calls("random", _RANDOM_CALLS),
}

# Under vmap, an rbg generator draws every seed's bits from the first key.
PER_SEED_REFERENCE = {"random.key"}
