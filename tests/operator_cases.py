"""Example calls of each operator that computes on tensors."""

import numpy as np


class InputSampler:
    """Seeded random arrays. The methods are named after their distributions, as NumPy's are."""

    def __init__(self, seed):
        self._rng = np.random.default_rng(seed)

    def normal(self, *shape):
        return self._rng.normal(size=shape)

    def positive(self, *shape):
        return self._rng.uniform(0.5, 2, shape)

    def integers(self, limit, *shape):
        return self._rng.integers(0, limit, shape, np.int32)


def list_calls(op_types, inputs, **arguments):
    """Return a call with one output for each of the space-separated `op_types`."""
    return [(op_type, inputs, 1, arguments) for op_type in op_types.split()]


def generate_calls(n):
    """Yield (operator type, inputs, output count, arguments) for a batch of `n` rows."""
    sample = InputSampler(seed=n)
    lengths = sample.integers(3, n)
    ids = sample.integers(4, lengths.sum())
    labels = sample.integers(3, n)
    images = sample.normal(n, 4, 5, 4)
    lr = np.array([-0.1])
    iteration = np.array([3])

    yield from list_calls(
        """Negative Abs Sign Sqr Exp Sin Cos Floor Ceil IsNaN Relu Sigmoid Tanh Softplus Softsign Softmax LeakyRelu Elu
        Erf Gelu Normalize Copy Alias CopyFromCPUInput EnsureCPUOutput StopGradient Shape Size IsEmpty Flatten
        FlattenToVec Transpose SumElements SumSqrElements AveragedLoss ReduceSum ReduceMean ReduceFrontSum
        ReduceFrontMean ReduceBackSum ReduceBackMean LpNorm ArgMax ArgMin MakeTwoClass NHWC2NCHW NCHW2NHWC
        ConstantFill""",
        [sample.normal(n, 3, 2)],
    )
    yield from list_calls(
        "UniformFill UniformIntFill GaussianFill XavierFill MSRAFill", [sample.normal(n, 3)], random_seed=1
    )
    yield from list_calls("GivenTensorFill GivenTensorDoubleFill", [], shape=[n], values=sample.normal(n))
    yield from list_calls(
        "GivenTensorIntFill GivenTensorInt64Fill GivenTensorBoolFill", [], shape=[n], values=sample.integers(2, n)
    )
    yield from list_calls("GivenTensorByteStringToUInt8Fill", [], shape=[n], values=[b"x" * n])
    yield from list_calls("Iter", [iteration])
    yield from list_calls("Sqrt Log", [sample.positive(n, 3)])
    yield from list_calls("Add Sub Mul Div EQ NE LT LE GT GE", [sample.normal(n, 3), sample.positive(1, 3)])
    yield from list_calls("Add Mul Div Pow", [sample.positive(n, 3, 2), sample.positive(3)], broadcast=1, axis=1)
    yield from list_calls("And Or Xor", [sample.normal(n, 3) > 0, sample.normal(n, 3) > 0])
    yield from list_calls("Not", [sample.normal(n) > 0])
    yield from list_calls(
        "Sum Mean Max Min DotProduct SquaredL2Distance L1Distance CopyOnDeviceLike",
        [sample.normal(n, 3), sample.normal(n, 3)],
    )
    yield from list_calls("ReduceMax ReduceMin", [sample.normal(n, 3, 2)], axes=[1], keepdims=0)
    yield from list_calls("ReduceBackSum ReduceBackMean", [sample.normal(n, 2), lengths])
    yield from list_calls("ReduceFrontSum ReduceFrontMean", [sample.normal(2, n), lengths])
    yield from list_calls("MaxPool AveragePool", [images], kernel=3, stride=2, pad=1)
    yield from list_calls("MaxPool AveragePool", [images], kernels=[2, 3], stride=2, legacy_pad=3, order="NHWC")
    yield from list_calls("MaxPool AveragePool", [images], global_pooling=1)
    yield from list_calls("SparseLengthsSum SparseLengthsMean", [sample.normal(4, 2), ids, lengths])
    yield from list_calls("LengthsToSegmentIds LengthsRangeFill LengthsToRanges LengthsToWeights", [lengths])
    yield from list_calls("UnsortedSegmentSum UnsortedSegmentMean", [sample.normal(n, 2), labels], num_segments=4)
    for mode in ("constant", "reflect", "edge"):
        yield "PadImage", [images], 1, {"mode": mode, "pads": [1, 2, 0, 1]}
    for variant in ({}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1}):
        yield "SigmoidCrossEntropyWithLogits", [sample.normal(n, 3), sample.positive(n, 3) / 2], 1, variant
    yield from [
        ("Pow", [sample.positive(n, 3)], 1, {"exponent": 1.5}),
        ("Mod", [sample.integers(9, n)], 1, {"divisor": 4}),
        ("Scale", [sample.normal(n, 3)], 1, {"scale": 2.5}),
        ("Cast", [sample.normal(n, 3)], 1, {"to": 2}),
        ("Clip", [sample.normal(n, 3)], 1, {"min": -0.5, "max": 0.5}),
        ("Gelu", [sample.normal(n, 3)], 1, {"fast_gelu": 1}),
        ("PRelu", [images, sample.normal(4)], 1, {}),
        ("Dropout", [sample.normal(n, 3)], 1, {"is_test": 1}),
        ("Dropout", [sample.normal(n, 3)], 2, {"ratio": 0.25, "random_seed": 1}),
        ("Where", [sample.normal(n) > 0, sample.normal(n, 3), sample.normal(n, 3)], 1, {"broadcast_on_rows": 1}),
        (
            "WeightedSum",
            [sample.normal(n, 3), sample.normal(1), sample.normal(n, 3), sample.normal(1)],
            1,
            {"grad_on_w": 1},
        ),
        ("SumReduceLike", [sample.normal(n, 3), sample.normal(3)], 1, {}),
        ("TopK", [sample.normal(n, 4)], 2, {"k": 2}),
        ("Bucketize", [sample.normal(n, 3)], 1, {"boundaries": [-0.5, 0.5]}),
        ("StumpFunc", [sample.normal(n, 3)], 1, {"high_value": 2.0}),
        ("Moments", [sample.normal(n, 3)], 2, {"axes": [1]}),
        ("Range", [np.array(n)], 1, {}),
        ("Reshape", [sample.normal(n, 6)], 2, {"shape": [0, 2, 3]}),
        ("ResizeLike", [sample.normal(n, 6), sample.normal(n, 2, 3)], 1, {}),
        ("ExpandDims", [sample.normal(n, 3)], 1, {"dims": [0, 2]}),
        ("Squeeze", [sample.normal(n, 1, 3)], 1, {"dims": [1]}),
        ("Slice", [sample.normal(n, 4)], 1, {"starts": [0, 1], "ends": [-1, 3]}),
        ("Slice", [sample.normal(n, 4), np.array([0, -3]), np.array([-1, -1])], 1, {}),
        ("Tile", [sample.normal(n, 2)], 1, {"tiles": 3, "axis": 1}),
        ("Tile", [sample.normal(n, 2), np.array([2]), np.array([0])], 1, {}),
        ("Split", [sample.normal(n, 4)], 2, {"split": [1, 3]}),
        ("Concat", [sample.normal(n, 2), sample.normal(n, 3)], 2, {}),
        ("Concat", [sample.normal(n, 2), sample.normal(n, 2)], 2, {"add_axis": 1}),
        ("FC", [sample.normal(n, 3), sample.normal(2, 3), sample.normal(2)], 1, {}),
        ("FCTransposed", [sample.normal(n, 3), sample.normal(3, 2), sample.normal(2)], 1, {}),
        ("MatMul", [sample.normal(n, 3), sample.normal(2, 3)], 1, {"trans_b": 1}),
        ("BatchMatMul", [sample.normal(n, 3, 2), sample.normal(n, 3, 4)], 1, {"trans_a": 1}),
        ("LayerNorm", [sample.normal(n, 3), sample.normal(3), sample.normal(3)], 3, {"elementwise_affine": 1}),
        ("LRN", [images], 2, {"size": 3, "alpha": 0.5, "beta": 0.75}),
        (
            "SpatialBN",
            [images, sample.normal(4), sample.normal(4), sample.normal(4), sample.positive(4)],
            1,
            {"is_test": 1},
        ),
        (
            "SpatialBN",
            [images, sample.normal(4), sample.normal(4), sample.normal(4), sample.positive(4)],
            5,
            {"order": "NHWC"},
        ),
        ("Conv", [images, sample.normal(2, 2, 2, 3), sample.normal(2)], 1, {"group": 2, "pad": 1, "stride": 2}),
        ("Conv", [images, sample.normal(3, 2, 2, 4)], 1, {"dilation": 2, "legacy_pad": 2, "order": "NHWC"}),
        (
            "ConvTranspose",
            [images, sample.normal(4, 2, 2, 2), sample.normal(2)],
            1,
            {"kernel": 2, "stride": 2, "pad": 1, "adj": 1},
        ),
        ("ResizeNearest", [images], 1, {"height_scale": 1.5, "width_scale": 2.0}),
        ("ChannelShuffle", [sample.normal(n, 6, 2, 1)], 1, {"group": 3}),
        ("LabelCrossEntropy", [sample.positive(n, 3), labels], 1, {}),
        ("SoftmaxWithLoss", [sample.normal(n, 3), labels], 2, {}),
        ("MarginRankingCriterion", [sample.normal(n), sample.normal(n), 2 * sample.integers(2, n) - 1], 1, {}),
        ("Accuracy", [sample.normal(n + 1, 3), sample.integers(3, n + 1)], 1, {}),
        ("Gather", [sample.normal(3, 2), labels], 1, {}),
        ("BatchGather", [sample.normal(n, 3), sample.integers(3, 4)], 1, {}),
        ("OneHot", [labels, np.array(3)], 1, {}),
        ("SparseToDense", [labels, sample.normal(n, 2)], 1, {"output_first_dim": 4}),
        ("SparseToDenseMask", [ids, sample.normal(len(ids)), np.array(0.5), lengths], 1, {"mask": [2, 0]}),
        ("CopyRowsToTensor", [sample.normal(3, 2), labels, sample.normal(2)], 1, {}),
        ("LengthsSum", [sample.normal(len(ids), 2), lengths], 1, {}),
        ("LengthsMax", [sample.normal(len(ids), 2), lengths], 1, {}),
        ("Unique", [ids], 2, {}),
        ("BernoulliJSD", [sample.positive(n) / 3, sample.positive(n) / 3], 1, {}),
        ("Lars", [sample.normal(n), sample.normal(n), *[np.array([x]) for x in (0.1, 1.0, 9.0)]], 1, {}),
        ("RowWiseCounter", [np.arange(3), sample.positive(3), labels, iteration], 2, {"counter_halflife": 2}),
        (
            "RowWiseSparseAdam",
            [sample.normal(3, 2), sample.normal(3, 2), sample.positive(3), labels, sample.normal(n, 2), lr, iteration],
            3,
            {"enableRAdam": 1},
        ),
        (
            "SmartDecaySparseAdam",
            [
                sample.normal(3, 2),
                sample.normal(3, 2),
                sample.positive(3, 2),
                np.arange(3),
                labels,
                sample.normal(n, 2),
                lr,
                iteration,
            ],
            4,
            {},
        ),
        ("LengthsTile", [sample.normal(n, 2), lengths], 1, {}),
        ("LengthsGather", [sample.normal(len(ids)), lengths, np.arange(n)[::-1]], 1, {}),
        (
            "SparseLengthsWeightedSum",
            [sample.normal(4, 2), sample.normal(len(ids)), ids, lengths],
            1,
            {"grad_on_weights": 1},
        ),
        ("IndexHash", [ids], 1, {"modulo": 11, "seed": 3}),
        ("Unique", [ids], 2, {}),
        ("MergeIdLists", [lengths, ids, lengths, ids + 1], 2, {}),
        ("LearningRate", [iteration], 1, {"base_lr": 0.1, "policy": "inv", "gamma": 0.5, "power": 2.0}),
        (
            "MomentumSGDUpdate",
            [sample.normal(n), sample.normal(n), lr, sample.normal(n)],
            3,
            {"momentum": 0.9, "nesterov": 1},
        ),
        ("Adagrad", [sample.normal(n), sample.positive(n), sample.normal(n), lr], 4, {"weight_decay": 0.1}),
        ("Adam", [sample.normal(n), sample.normal(n), sample.positive(n), sample.normal(n), lr, iteration], 4, {}),
        ("RmsProp", [sample.normal(n), sample.positive(n), sample.normal(n), lr], 3, {"momentum": 0.5}),
        ("Ftrl", [sample.normal(n), sample.positive(n, 2), sample.normal(n)], 2, {}),
        ("SparseMomentumSGDUpdate", [sample.normal(n), sample.normal(3), lr, sample.normal(3), labels], 3, {}),
        ("SparseAdagrad", [sample.normal(3), sample.positive(3), labels, sample.normal(n), lr], 2, {}),
        ("RowWiseSparseAdagrad", [sample.normal(3, 2), sample.positive(3), labels, sample.normal(n, 2), lr], 2, {}),
        (
            "SparseAdam",
            [sample.normal(3), sample.normal(3), sample.positive(3), labels, sample.normal(n), lr, iteration],
            3,
            {},
        ),
        ("SparseFtrl", [sample.normal(3), sample.positive(3, 2), labels, sample.normal(n)], 2, {}),
        ("SparseNormalize", [sample.normal(3, 2), labels], 1, {}),
        ("ScatterWeightedSum", [sample.normal(3), sample.normal(1), labels, sample.normal(n), sample.normal(1)], 1, {}),
    ]
