"""Classify random images with nets in the shapes of SqueezeNet 1.1, ResNet-50 and MobileNet 1."""

import os

import numpy as np

SIZES = {f"{model}-{batch}": (model, batch) for model in ("SqueezeNet", "ResNet-50", "MobileNet") for batch in (1, 16)}
TOLERANCE = 1e-2


def describe_workload(size):
    return "{}, inference at batch {}".format(*SIZES[size])


class Model:
    """A list of (type, inputs, output, arguments), and the arrays that they read."""

    def __init__(self, batch):
        self.rng = np.random.RandomState(0)
        self.ops = []
        self.channels = {"data": 3}
        self.arrays = {"data": self.rng.randn(batch, 3, 224, 224).astype(np.float32)}

    def add_array(self, values):
        name = f"weight{len(self.arrays)}"
        self.arrays[name] = values.astype(np.float32)
        return name

    def add_operator(self, op_type, inputs, channels=None, **arguments):
        output = inputs[0] if op_type == "Relu" else f"blob{len(self.ops)}"
        self.ops.append((op_type, inputs, output, arguments))
        self.channels[output] = channels or self.channels[inputs[0]]
        return output

    def add_conv(self, x, channels, kernel, stride=1, pad=0, normalize=False, group=1):
        group_size = self.channels[x] // group
        w = self.rng.randn(channels, group_size, kernel, kernel) / (group_size * kernel**2) ** 0.5
        bias = [] if normalize else [self.add_array(0.1 * self.rng.randn(channels))]
        arguments = {"kernel": kernel, "stride": stride, "pad": pad, "group": group}
        y = self.add_operator("Conv", [x, self.add_array(w), *bias], channels, **arguments)
        if normalize:
            statistics = [self.add_array(mean + 0.1 * self.rng.randn(channels)) for mean in (1, 0, 0, 1)]
            y = self.add_operator("SpatialBN", [y, *statistics], is_test=1)
        return y

    def add_relu(self, x):
        return self.add_operator("Relu", [x])


def add_squeezenet_layers(model):
    x = model.add_relu(model.add_conv("data", 64, 3, 2))
    for stage in ([16, 16], [32, 32], [48, 48, 64, 64]):
        x = model.add_operator("MaxPool", [x], kernel=3, stride=2)
        for width in stage:
            x = model.add_relu(model.add_conv(x, width, 1))
            x = model.add_operator(
                "Concat",
                [
                    model.add_relu(model.add_conv(x, 4 * width, 1)),
                    model.add_relu(model.add_conv(x, 4 * width, 3, pad=1)),
                ],
                8 * width,
            )
    model.add_operator("AveragePool", [model.add_relu(model.add_conv(x, 1000, 1))], global_pooling=1)


def add_resnet_layers(model):
    x = model.add_operator(
        "MaxPool", [model.add_relu(model.add_conv("data", 64, 7, 2, 3, normalize=True))], kernel=3, stride=2, pad=1
    )
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = model.add_relu(model.add_conv(x, width, 1, normalize=True))
            y = model.add_relu(model.add_conv(y, width, 3, stride, 1, normalize=True))
            y = model.add_conv(y, 4 * width, 1, normalize=True)
            x = model.add_relu(
                model.add_operator("Sum", [y, x if block else model.add_conv(x, 4 * width, 1, stride, normalize=True)])
            )
    x = model.add_operator("AveragePool", [x], global_pooling=1)
    model.add_operator("FC", [x, model.add_array(model.rng.randn(1000, 2048) / 45), model.add_array(np.zeros(1000))])


def add_mobilenet_layers(model):
    x = model.add_relu(model.add_conv("data", 32, 3, 2, 1, normalize=True))
    for width, stride in [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]:
        channels = model.channels[x]
        x = model.add_relu(model.add_conv(x, channels, 3, stride, 1, normalize=True, group=channels))
        x = model.add_relu(model.add_conv(x, width, 1, normalize=True))
    x = model.add_operator("AveragePool", [x], global_pooling=1)
    model.add_operator("FC", [x, model.add_array(model.rng.randn(1000, 1024) / 32), model.add_array(np.zeros(1000))])


LAYER_BUILDERS = {
    "SqueezeNet": add_squeezenet_layers,
    "ResNet-50": add_resnet_layers,
    "MobileNet": add_mobilenet_layers,
}


def create_data(size):
    name, batch = SIZES[size]
    model = Model(batch)
    LAYER_BUILDERS[name](model)
    return model


def summarize_scores(scores):
    return [np.abs(scores).sum(), scores.max()]


def build_plan_runner(model, api):
    net = api.core.Net("model")
    for op_type, inputs, output, arguments in model.ops:
        getattr(net, op_type)(inputs, [output, output + "_sizes"] if op_type == "Concat" else output, **arguments)
    for name, array in model.arrays.items():
        api.workspace.FeedBlob(name, array)
    api.workspace.CreateNet(net)

    def run():
        api.workspace.FeedBlob("data", model.arrays["data"])
        api.workspace.RunNet(net)
        return summarize_scores(api.workspace.FetchBlob(output))

    return run


def build_torch_runner(model):
    import torch
    from torch.nn import functional as F

    functions = {
        "Conv": lambda *inputs, kernel, stride, pad, group: F.conv2d(*inputs, stride=stride, padding=pad, groups=group),
        "SpatialBN": lambda x, scale, bias, mean, variance, is_test: F.batch_norm(x, mean, variance, scale, bias),
        "Relu": F.relu_,
        "Sum": torch.add,
        "Concat": lambda *inputs: torch.cat(inputs, 1),
        "MaxPool": lambda x, kernel, stride, pad=0: F.max_pool2d(x, kernel, stride, pad),
        "AveragePool": lambda x, global_pooling: x.mean((2, 3)),
        "FC": F.linear,
    }
    blobs = {name: torch.from_numpy(array) for name, array in model.arrays.items()}

    @torch.inference_mode()
    def run():
        for op_type, inputs, output, arguments in model.ops:
            blobs[output] = functions[op_type](*map(blobs.get, inputs), **arguments)
        return summarize_scores(blobs[output].numpy())

    return run


def build_onnxruntime_runner(model):
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    def get_window_attributes(kernel, stride, pad=0):
        return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}

    translations = {
        "Conv": lambda group, **arguments: ("Conv", {"group": group, **get_window_attributes(**arguments)}),
        "SpatialBN": lambda is_test: ("BatchNormalization", {}),
        "Relu": lambda: ("Relu", {}),
        "Sum": lambda: ("Add", {}),
        "Concat": lambda: ("Concat", {"axis": 1}),
        "MaxPool": lambda **arguments: ("MaxPool", get_window_attributes(**arguments)),
        "AveragePool": lambda global_pooling: ("ReduceMean", {"axes": [2, 3], "keepdims": 0}),
        "FC": lambda: ("Gemm", {"transB": 1}),
    }
    nodes, value_names = [], {}
    for op_type, inputs, output, arguments in model.ops:
        name, attributes = translations[op_type](**arguments)
        nodes.append(
            helper.make_node(name, [value_names.get(x, x) for x in inputs], [f"value{len(nodes)}"], **attributes)
        )
        value_names[output] = nodes[-1].output[0]
    data = helper.make_tensor_value_info("data", TensorProto.FLOAT, model.arrays["data"].shape)
    scores = helper.make_tensor_value_info(value_names[output], TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(array, name) for name, array in model.arrays.items() if name != "data"]
    graph = helper.make_graph(nodes, "model", [data], [scores], weights)
    proto = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))  # by default it counts the host's cores
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return lambda: summarize_scores(session.run(None, {"data": model.arrays["data"]})[0])
