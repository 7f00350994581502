"""The contexts for which a model generates a net."""

from .tags import Tags


class InstantiationContext:
    """The names of the contexts."""

    TRAINING = "training"
    EVAL = "eval"
    PREDICTION = "prediction"
    ACCUMULATE_PRED = "accumulate_pred"


# For each context, the tag that excludes a layer from its net.
EXCLUSION_TAGS = {
    InstantiationContext.TRAINING: Tags.EXCLUDE_FROM_TRAIN,
    InstantiationContext.EVAL: Tags.EXCLUDE_FROM_EVAL,
    InstantiationContext.PREDICTION: Tags.EXCLUDE_FROM_PREDICTION,
    InstantiationContext.ACCUMULATE_PRED: Tags.EXCLUDE_FROM_ACCUMULATE_PRED,
}
CONTEXTS = tuple(EXCLUSION_TAGS)
