"""Short names for the types of the NumPy arrays that the analysis passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Integers: TypeAlias = NDArray[np.integer[Any]]  # of any width
Floats: TypeAlias = NDArray[np.float64]
RecordTable: TypeAlias = NDArray[np.void]  # a structured array, whose columns are read by name
