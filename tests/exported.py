"""Helpers that export programs and run the models in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from netbuilder import core, workspace
from netbuilder.control import build_cell
from netbuilder.onnx import export

RUNTIME_ERRORS = (Fail, InvalidArgument)
LOG_LEVEL_FATAL = 4


def create_runner(model):
    """Validate `model`, and return a function from its inputs, by name, to the list of its outputs."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = LOG_LEVEL_FATAL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda **inputs: session.run(None, {name: np.asarray(value) for name, value in inputs.items()})


def export_cell(source, outputs, **inputs):
    """Return the model for the staged code `source`, in which `inputs` are blobs."""
    for name, value in inputs.items():
        workspace.FeedBlob(name, value)
    program = build_cell(source, {"np": np, **{name: core.BlobReference(name) for name in inputs}}).program
    return export(program, list(inputs), list(outputs))


def list_op_types(graph):
    """Return the operator types in `graph` and its subgraphs."""
    op_types = []
    for node in graph.node:
        op_types.append(node.op_type)
        for attribute in node.attribute:
            op_types += list_op_types(attribute.g)
    return op_types
