"""The CSV options of `TableReader`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from netbuilder.errors import suggest_names


@dataclasses.dataclass(frozen=True)
class CsvOptions:
    """Validated and hashable options. None means that the value is inferred from the file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    quotechar: str = '"'
    escapechar: str = ""
    header: bool | None = None
    names: tuple[str, ...] = ()
    skiprows: int | None = None
    skipfooter: int | None = None
    decimal: str | None = None
    thousands: str | None = None
    na_values: tuple[str, ...] = ()
    normalize_text: bool = True

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        known_names = [field.name for field in dataclasses.fields(cls)]
        for name in options:
            if name not in known_names:
                raise TypeError(f"there is no CSV option {name!r}.{suggest_names(name, [*known_names, 'dtype'])}")
        values = dict(options)
        for name in "skiprows", "skipfooter", "header":
            count = values.get(name, 0)
            if not isinstance(count, int) or count < 0:
                raise ValueError(f"{name} must be a non-negative integer, got {count!r}")
        if type(values.get("header")) is int:  # as in pandas, the index of the header's line
            values["skiprows"] = values.get("skiprows", 0) + values["header"]
            values["header"] = True
        for name in "names", "na_values":
            items = values.get(name, [])
            if isinstance(items, Mapping):
                raise TypeError(f"{name} must be a string or a list, got {items!r}")
            values[name] = tuple(map(str, items if isinstance(items, list) else [items]))
        if values.get("delimiter") == r"\t":
            values["delimiter"] = "\t"
        return cls(**values)

    def __post_init__(self) -> None:
        for name in "quotechar", "escapechar", "decimal", "thousands":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, str) and len(value) <= 1):
                raise ValueError(f"{name} must be a single character, got {value!r}")
        if self.decimal is not None and self.decimal in ("", self.thousands):
            raise ValueError(f"decimal must be a character other than thousands, got {self.decimal!r}")
        delimiter = self.delimiter
        is_text = isinstance(delimiter, str) and delimiter != ""
        if delimiter is not None and not (is_text and set(delimiter).isdisjoint("\r\n" + self.quotechar)):
            raise ValueError(f"delimiter must be a non-empty string without line ends or quotechar, got {delimiter!r}")
