"""Integer arrays that print by name, such as the `status` of a fit."""

from collections.abc import Sequence

import numpy as np

from jaxnn.data.array_metadata.base import MetadataArray


class EnumArray(MetadataArray):
    """An array of integer codes, each an index into `names`."""

    names: Sequence[str]

    def __array_finalize__(self, source: object) -> None:
        self.names = getattr(source, "names", ())

    def __str__(self) -> str:
        return np.array2string(np.asarray(self), formatter={"int": self.get_name})

    __repr__ = __str__

    def __format__(self, spec: str) -> str:
        return format(self.item() if spec.endswith("d") else str(self), spec)

    def __reduce__(self) -> tuple[object, ...]:
        return create_enum_array, (np.asarray(self), list(self.names))

    def get_name(self, code: int | np.integer) -> str:
        return self.names[int(code)] if code in range(len(self.names)) else str(code)

    def format_proportions(self) -> str:
        """Format the name of each code that occurs, with its proportion."""
        codes, counts = np.unique(self, return_counts=True)
        pairs = zip(codes.tolist(), counts / self.size, strict=True)
        return ", ".join(f"{self.get_name(code)} {proportion:.1%}" for code, proportion in pairs)


def create_enum_array(codes: np.ndarray, names: Sequence[str]) -> EnumArray:
    array = codes.view(EnumArray)
    array.names = names
    return array
