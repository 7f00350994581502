"""A table in one or more CSV files."""

import contextlib
import functools
import pathlib
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from netbuilder.errors import FileError

from ..paths import TableFile
from ..selection import Fields, Selection, parse_dtypes
from .blocks import Block, read_blocks
from .conversion import convert_column, normalize_unicode
from .inference import ColumnProfile, ColumnType, InvalidValueError
from .layout import Layout, detect_layout
from .options import CsvOptions
from .text import ENCODING_ADVICE
from .tokenizer import CsvError
from .values import get_number_formats, is_number_like

_TOTAL_LABEL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@contextlib.contextmanager
def _translate_errors(path: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except CsvError as error:
        raise FileError(f"{path}, {error}") from None
    except UnicodeError as error:
        raise FileError(f"{path}: {error}. {ENCODING_ADVICE}") from None


class _CsvTable:
    """The layouts and column profiles of a set of files, which do not depend on the columns that are selected."""

    def __init__(self, files: tuple[TableFile, ...], options: CsvOptions) -> None:
        self.options = options
        self._profiles: dict[str, ColumnProfile] = {}
        self.layouts: dict[TableFile, Layout] = {}
        for file in files:
            with _translate_errors(file.path):
                if layout := detect_layout(file.path, options):
                    self.layouts[file] = layout
        if not self.layouts:
            raise FileError(f"{files[0].path} is empty")
        first_file, first_layout = next(iter(self.layouts.items()))
        self.column_names = first_layout.column_names
        self.delimiter = first_layout.dialect.delimiter
        for file, layout in self.layouts.items():
            if different_names := set(layout.column_names) ^ set(self.column_names):
                raise FileError(f"only one of {first_file.path} and {file.path} has column {min(different_names)!r}")

    def read_blocks(self) -> Iterator[tuple[TableFile, Block]]:
        for file, layout in self.layouts.items():
            last_block = None
            with _translate_errors(file.path):
                for last_block in read_blocks(file.path, layout, self.options):
                    yield file, last_block
                if last_block and self.options.skipfooter is None:
                    _reject_total_row(last_block, self.options)

    def get_profiles(self) -> dict[str, ColumnProfile]:
        """Return the profile of each column. The first call reads all files."""
        self._profiles = self._profiles or self._compute_profiles()
        return self._profiles

    def _compute_profiles(self) -> dict[str, ColumnProfile]:
        profiles = {name: ColumnProfile(name, self.options) for name in self.column_names}
        row_offset = 0
        for _, block in self.read_blocks():
            for name, column in zip(block.layout.column_names, block.columns, strict=True):
                profiles[name].update(column, row_offset)
            row_offset += block.row_count
        return profiles

    def locate_error(self, error: InvalidValueError) -> FileError:
        """Return `error` with its path and line number, which rereads the files up to its row."""
        row_index = error.row_index
        for file, block in self.read_blocks():
            if row_index < block.row_count:
                return _make_file_error(file, block, row_index, error)
            row_index -= block.row_count
        return FileError(str(error))


# A reader opens its table once for the schema, and again in each run. A `TableFile` differs if the file has changed.
_open_cached_table = functools.lru_cache(maxsize=16)(_CsvTable)


def _make_file_error(file: TableFile, block: Block, row_index: int, error: InvalidValueError) -> FileError:
    return FileError(f"{file.path}, line {block.get_row(row_index).line_number}: {error}")


def _reject_total_row(block: Block, options: CsvOptions) -> None:
    """Raise if the last row has numbers and the label "Total", which no earlier row of the block has."""
    fields = [column[-1].as_py() for column in block.columns]
    label_index = next((index for index, field in enumerate(fields) if field), 0)
    label = fields[label_index]
    if not _TOTAL_LABEL.fullmatch(label) or not any(is_number_like(field, options) for field in fields):
        return
    if block.columns[label_index].index(label).as_py() == block.row_count - 1:
        row = block.get_row(block.row_count - 1)
        message = f"{row.excerpt} could be a row of totals. Pass skipfooter=1 to skip it, or skipfooter=0 to read it"
        raise CsvError(row.line_number, message)


class CsvSource:
    """Reads the selected columns of CSV files as Arrow tables of one schema."""

    def __init__(self, files: tuple[TableFile, ...], fields: Fields, dtype: Any, options: Mapping[str, Any]) -> None:
        self._table = table = _open_cached_table(files, CsvOptions.parse(options))
        self._partition_names = [name for name, _ in files[0].partition if name not in table.column_names]
        all_names = [*table.column_names, *self._partition_names]
        self.selection = Selection(fields, all_names)
        self._declared_types = parse_dtypes(dtype, all_names)
        try:
            self._column_types = self._choose_types()
        except InvalidValueError as error:
            raise table.locate_error(error) from None
        self.schema = self._convert_block(files[0], None).schema

    def _choose_types(self) -> dict[str, ColumnType]:
        table = self._table
        declared_types = self._declared_types
        names = [name for name in self.selection.column_names if name not in self._partition_names]
        if table.options.decimal and all(name in declared_types for name in names):  # nothing is left to infer
            (number_format,) = get_number_formats(table.options)
            return {
                name: ColumnType(declared_types[name], None if declared_types[name] == pa.bool_() else number_format)
                for name in names
            }

        profiles = table.get_profiles()
        known_formats = set(filter(None, (profile.get_unambiguous_format() for profile in profiles.values())))
        column_types = {}
        for name in names:
            profile = profiles[name]
            data_type = declared_types.get(name, pa.float64() if name in self.selection.vector_names else None)
            if data_type is None:
                column_types[name] = profile.infer_type(known_formats, table.delimiter)
            elif data_type in (pa.string(), pa.bool_()):
                column_types[name] = ColumnType(data_type)
            else:
                column_types[name] = profile.infer_conversion(data_type, known_formats, table.delimiter)
        return column_types

    def read_chunks(self) -> Iterator[pa.Table]:
        for file, block in self._table.read_blocks():
            file.validate_unchanged()
            try:
                chunk = self._convert_block(file, block)
            except InvalidValueError as error:
                raise _make_file_error(file, block, error.row_index, error) from None
            yield chunk

    def _convert_block(self, file: TableFile, block: Block | None) -> pa.Table:
        """Return the selected columns of `block`, or of a block without rows."""
        texts = dict(zip(block.layout.column_names, block.columns, strict=True)) if block else {}
        options = self._table.options
        is_normalized = not (block and options.normalize_text) or unicodedata.is_normalized("NFC", block.text)
        columns = {}
        for name in self.selection.column_names:
            if name in self._partition_names:
                column = file.get_partition_column(name, block.row_count if block else 0)
                columns[name] = column.cast(self._declared_types.get(name, column.type))
            elif block:
                column = convert_column(name, texts[name], self._column_types[name], options)
                columns[name] = column if is_normalized or column.type != pa.string() else normalize_unicode(column)
            else:
                columns[name] = pa.array([], self._column_types[name].data_type)
        return pa.table(columns)
