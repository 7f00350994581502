"""Describe a model once, as tagged layers, and get its training, evaluation and serving nets."""

from .contexts import InstantiationContext
from .layer import ModelLayer
from .model import LayerModelHelper
from .nets import (
    generate_accumulate_pred_net,
    generate_eval_net,
    generate_predict_net,
    generate_preprocessing_net,
    generate_training_nets,
    generate_training_nets_forward_only,
)
from .optimizers import AdagradOptimizer, AdamOptimizer, FtrlOptimizer, Optimizer, RmsPropOptimizer, SgdOptimizer
from .parameter import LayerParameter
from .parameter_sharing import ParameterSharing
from .records import IdList, IdScoreList, almost_equal_schemas, get_key
from .regularizers import L1Norm, L2Norm, MaxNorm, Regularizer
from .tags import TagContext, Tags
from .training import evaluate, predict, train

__all__ = [
    "AdagradOptimizer",
    "AdamOptimizer",
    "FtrlOptimizer",
    "IdList",
    "IdScoreList",
    "InstantiationContext",
    "L1Norm",
    "L2Norm",
    "LayerModelHelper",
    "LayerParameter",
    "MaxNorm",
    "ModelLayer",
    "Optimizer",
    "ParameterSharing",
    "Regularizer",
    "RmsPropOptimizer",
    "SgdOptimizer",
    "TagContext",
    "Tags",
    "almost_equal_schemas",
    "evaluate",
    "generate_accumulate_pred_net",
    "generate_eval_net",
    "generate_predict_net",
    "generate_preprocessing_net",
    "generate_training_nets",
    "generate_training_nets_forward_only",
    "get_key",
    "predict",
    "train",
]
