"""Fields as the columns of a pandas DataFrame, in types that hold every value exactly."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ibscope.decode.field import Field
from ibscope.errors import IbscopeError

if TYPE_CHECKING:
    import pandas


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError:
        command = f"{shlex.quote(sys.executable)} -m pip install pandas"
        raise IbscopeError(f"a data frame needs pandas: run `{command}`") from None
    return pandas


def unformatted(field: Field) -> Field:
    """Returns the field in a form that gives a date as nanoseconds and not as text."""
    return replace(field, type="time") if field.type == "date" else field


def dataframe(
    fields: Mapping[str, Field], columns: Mapping[str, "np.ma.MaskedArray[Any, Any]"]
) -> "pandas.DataFrame":
    """Builds the DataFrame. `columns` holds each field's values, read through `unformatted`."""
    pandas = import_pandas()

    def convert(field: Field, column: "np.ma.MaskedArray[Any, Any]") -> Any:
        values, missing = column.data, np.ma.getmaskarray(column)
        if field.type == "date":
            return pandas.to_datetime(
                np.where(missing, np.datetime64("NaT", "ns"), values.view("M8[ns]")), utc=True
            )
        if values.dtype == bool:
            return pandas.arrays.BooleanArray(values, missing)
        if values.dtype != object:
            return pandas.arrays.IntegerArray(values, missing)
        is_bytes = field.type in ("bytes", "protocol")
        return pandas.array(np.where(missing, None, values), object if is_bytes else "string")  # type: ignore[call-overload]

    return pandas.DataFrame({name: convert(field, columns[name]) for name, field in fields.items()})
