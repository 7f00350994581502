"""The entry point, which registers the .onnx format for `netbuilder.save`."""

from typing import Any

from netbuilder.hooks import Format, hookimpl


def _encode_model(program: Any, **options: Any) -> bytes:
    from .model import export

    data: bytes = export(program, **options).SerializeToString()
    return data


@hookimpl
def netbuilder_formats() -> list[Format]:
    return [Format(".onnx", _encode_model)]
