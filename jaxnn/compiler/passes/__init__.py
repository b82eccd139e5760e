"""IR-to-IR functions that any backend can use. A backend lists those that it runs, in order."""

# Importing these registers every primitive.
from jaxnn.compiler.ir import extensions, primitives  # noqa: F401
from jaxnn.compiler.passes import decompositions  # noqa: F401
