"""The playground: a local web page that trains networks interactively. Needs the `play` extra."""

try:
    from jaxnn.play.server import serve
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"The playground needs {error.name}, from the extra 'play'. In jaxnn's source directory, "
        'run: pip install ".[play]"',
        name=error.name,
    ) from None

__all__ = ["serve"]
