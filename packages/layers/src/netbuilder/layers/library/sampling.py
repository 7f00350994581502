"""Layers that collect or draw samples."""

from typing import Any

import numpy as np

from netbuilder.core import BlobReference, DataType, Net
from netbuilder.extend.building import DTYPE_CODES
from netbuilder.schema import Scalar, Struct

from ..layer import ANY_KIND, INTEGER_KINDS, Model, ModelLayer


class _Collector(ModelLayer):
    """A layer that keeps up to `num_to_collect` of its input rows between runs."""

    def _create_buffer(self, name: str, rows: Scalar, num_to_collect: int) -> None:
        if num_to_collect < 1:
            self.raise_error(f"num_to_collect must be at least 1, got {num_to_collect}")
        self.rows = rows
        self.num_to_collect = num_to_collect
        self.buffer = self._create_state(name, [0])
        self.num_visited = self._create_state("num_visited", [], dtype=DataType.INT64)
        self.mutex = self.create_param("mutex", [], ("CreateMutex",), self.model.NoOptim)
        self.output_schema = Struct(
            (name, Scalar(rows.dtype, self.buffer)),
            ("num_visited", Scalar(np.int64, self.num_visited)),
            ("mutex", self.mutex),
        )

    def _create_state(self, name: str, shape: list[int], **fill_arguments: Any) -> BlobReference:
        return self.create_param(name, shape, ("ConstantFill", fill_arguments), self.model.NoOptim)


class LastNWindowCollector(_Collector):
    """Outputs `last_n`, a ring buffer of the latest `num_to_collect` rows, and `num_visited`."""

    def __init__(
        self, model: Model, input_record: Any, num_to_collect: int, name: str = "last_n_window_collector", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._create_buffer("last_n", self.column(kinds=ANY_KIND), num_to_collect)
        self.cursor = self._create_state("next", [], dtype=DataType.INT32)

    def add_ops(self, net: Net) -> None:
        inputs = [self.buffer, self.cursor, self.rows(), self.mutex, self.num_visited]
        outputs = [self.buffer, self.cursor, self.num_visited]
        net.LastNWindowCollector(inputs, outputs, num_to_collect=self.num_to_collect)


class ReservoirSampling(_Collector):
    """Outputs `reservoir`, a uniform sample of the rows of `data` so far, with each `object_id` at most once."""

    def __init__(
        self, model: Model, input_record: Any, num_to_collect: int, name: str = "reservoir_sampling", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._create_buffer("reservoir", self.column("data", ANY_KIND), num_to_collect)
        self.object_id_inputs = []
        self.object_index_state = []
        if "object_id" in self.input_record:
            self.object_id_inputs = [self.column("object_id", INTEGER_KINDS)()]
            self.object_index_state = [
                self.create_param("object_to_pos", [], ("CreateMap", {"key_dtype": DataType.INT64}), model.NoOptim),
                self._create_state("pos_to_object", [0], dtype=DataType.INT64),
            ]

    def add_ops(self, net: Net) -> None:
        state = [self.buffer, self.num_visited]
        inputs = [*state, self.rows(), self.mutex, *self.object_id_inputs, *self.object_index_state]
        net.ReservoirSampling(inputs, [*state, *self.object_index_state], num_to_collect=self.num_to_collect)


class UniformSampling(ModelLayer):
    """Outputs `samples`: the input ids, then other distinct ids below `num_elements`, `num_samples` in all.

    `sampling_prob` has the probability of each.
    """

    def __init__(
        self,
        model: Model,
        input_record: Any,
        num_samples: int,
        num_elements: int,
        name: str = "uniform_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        if not 0 < num_samples < num_elements:
            self.raise_error(
                f"num_samples must be positive and less than num_elements={num_elements}, got {num_samples}"
            )
        self.num_samples = num_samples
        self.num_elements = num_elements
        samples = self.new_column(self.column(kinds=INTEGER_KINDS, ranks=[0]).dtype, "samples")
        self.output_schema = Struct(("samples", samples), ("sampling_prob", self.new_column(np.float32, "prob")))

    def add_ops(self, net: Net) -> None:
        input_ids = self.input_record()
        samples, probabilities = self.output_schema.field_blobs()
        draw_count = net.Sub([net.Const([self.num_samples]), net.Shape(input_ids)])
        drawn_ids = net.UniqueUniformFill(
            [draw_count, input_ids],
            min=0,
            max=self.num_elements - 1,
            input_as_shape=True,
            dtype=DTYPE_CODES[self.input_record.dtype],
        )
        net.StopGradient(net.Concat([input_ids, drawn_ids], axis=0)[0], samples)
        net.ConstantFill(samples, probabilities, value=self.num_samples / self.num_elements)
