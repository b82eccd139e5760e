import numpy as np
import pytest

from jaxnn.tabular import Regressor
from jaxnn.tabular.validation.folds import split_by_group, split_by_time


def test_training_rows_exclude_validation_groups_and_later_times():
    labels = np.random.default_rng(0).integers(0, 23, 200)
    grouped, temporal = split_by_group(labels, labels % 2, 0), split_by_time(labels)
    for fold in range(5):
        assert not set(labels[grouped.get_training_mask(fold)]) & set(
            labels[grouped.fold_ids == fold]
        )
        assert (
            labels[temporal.get_training_mask(fold)].max() < labels[temporal.fold_ids == fold].min()
        )
    assert grouped.get_training_mask(5).all()
    assert temporal.get_training_mask(temporal.fold_count).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1] * 20}, "one group"),
        ({"groups": [*range(19), None]}, "group is NaN or blank in row 19"),
        ({"groups": range(19)}, "inconsistent"),
        ({"times": ["soon", "late"] * 10}, "dates or numbers"),
        ({"times": ["2031-01-01 10:00Z"] * 19 + ["2031-01-01"]}, "row 19 has no UTC offset"),
        ({"times": [1, 2] * 10}, "10 different times"),
        ({"times": range(20), "groups": range(20)}, "not both"),
    ],
)
def test_invalid_groups_and_times_raise(options, message):
    with pytest.raises(ValueError, match=message):
        Regressor().fit(np.arange(20.0)[:, None], np.arange(20.0), **options)
