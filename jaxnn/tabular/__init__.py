"""Predict one column of a table from the others. Requires the extra `tabular`."""

try:
    from jaxnn.tabular.diagnostics import TableWarning
    from jaxnn.tabular.estimators import Classifier, Regressor, load
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"jaxnn.tabular requires {error.name}, from the extra 'tabular'. In jaxnn's source "
        'directory, run: pip install ".[tabular]"',
        name=error.name,
    ) from None

__all__ = ["Classifier", "Regressor", "TableWarning", "load"]
