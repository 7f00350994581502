"""Helpers that run a reader to its end."""

from netbuilder import core, schema
from netbuilder.control import Dataset, LocalSession, TaskGroup, pipe


def fetch_columns(dataset):
    """Return the dataset's columns as lists, with None for NaN so that they can be compared."""
    record = schema.FetchRecord(dataset.content())
    columns = zip(record.field_names(), record.field_blobs(), strict=True)
    return {name: _replace_nan(values.tolist()) for name, values in columns}


def _replace_nan(value):
    if isinstance(value, list):
        return list(map(_replace_nan, value))
    return None if value != value else value


def read_columns(reader):
    init_net = core.Net("init")
    dataset = Dataset(reader.schema())
    dataset.init_empty(init_net)
    with TaskGroup() as group:
        pipe(reader, dataset.writer())
    LocalSession().run(group, setup_net_list=[init_net])
    return fetch_columns(dataset)
