"""The public callables that the survey does not run, and why."""

from experiments.survey.discovery import qualify_names

_NAMES_BY_REASON = {
    "a type that is not an array constructor": [
        *qualify_names(
            "numpy",
            """ComplexWarning character complexfloating dtype finfo flexible floating generic iinfo
            inexact integer ndarray number object_ signedinteger ufunc unsignedinteger""",
        ),
        "nn.initializers.Initializer",
        "scipy.optimize.OptimizeResults",
    ],
    "returns static metadata, not an array": [
        *qualify_names(
            "numpy",
            """broadcast_shapes can_cast einsum_path iscomplexobj isdtype isrealobj isscalar
            issubdtype iterable ndim promote_types result_type shape size""",
        ),
        *qualify_names("random", "key_dtype key_impl"),
        "nn.get_scaled_dot_general_config",
    ],
    "printing or file I/O": qualify_names(
        "numpy",
        "array_repr array_str get_printoptions load printoptions save savez set_printoptions",
    ),
    "JAX raises NotImplementedError for any argument": qualify_names("numpy", "fromfile fromiter"),
    "jit(vmap) rejects it: the output's shape depends on the values": ["numpy.trim_zeros"],
    "jit(vmap) rejects it: XLA cannot convert to this dtype": qualify_names(
        "numpy", "bcomplex32 complex32 uint1"
    ),
}
EXCLUSIONS = {name: reason for reason, names in _NAMES_BY_REASON.items() for name in names}
