"""The built-in layers, by subject. Each is called as `model.Name(input_record, ...)`.

An argument that ends in `_init` is an array or `(operator_type, arguments)`, one in `_optim` is an optimizer, and one
in `_reg` is a regularizer.
"""

from ..layer import ModelLayer
from . import convolution, dense, functional, losses, normalization, sampling, sparse, structure

BUILTIN_LAYERS: tuple[type[ModelLayer], ...] = (
    convolution.Conv,
    dense.AddBias,
    dense.BlobWeightedSum,
    dense.ConstantWeight,
    dense.FC,
    dense.FCWithoutBias,
    dense.PairwiseSimilarity,
    dense.RandomFourierFeatures,
    functional.Functional,
    losses.BatchHuberLoss,
    losses.BatchLRLoss,
    losses.BatchMSELoss,
    losses.BatchSigmoidCrossEntropyLoss,
    losses.BatchSoftmaxLoss,
    losses.BPRLoss,
    losses.LabelSmooth,
    losses.MarginRankLoss,
    normalization.BatchNormalization,
    normalization.Dropout,
    normalization.LayerNormalization,
    sampling.LastNWindowCollector,
    sampling.ReservoirSampling,
    sampling.UniformSampling,
    sparse.BucketWeighted,
    sparse.FeatureSparseToDense,
    sparse.MapToRange,
    sparse.MergeIdLists,
    sparse.PositionWeighted,
    sparse.SparseFeatureHash,
    sparse.SparseLookup,
    structure.Concat,
    structure.GatherRecord,
    structure.SelectRecordByContext,
    structure.Split,
)
