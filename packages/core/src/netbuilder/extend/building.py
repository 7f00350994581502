"""Helpers that construct, rewrite and serialize programs."""

from netbuilder.core.blob import Blob, find_linked_blob, get_blob_name, get_scoped_blob_name, to_list
from netbuilder.core.blob_leases import LEASES
from netbuilder.core.context import NameAllocator, build_context, join_names
from netbuilder.core.methods import OperatorMethods
from netbuilder.core.net import copy_net_proto, get_current_net, list_programs, make_operator_method
from netbuilder.core.net_gradients import PARAMETER_UPDATE_PREFIX
from netbuilder.core.object_fills import make_object_fill_operators
from netbuilder.core.operator import describe_fill_operator
from netbuilder.core.weights import WeightClaim, WeightOwner, claim_weights, get_weight_claims
from netbuilder.proto import tensors
from netbuilder.proto.arguments import get_argument_value, walk_operators
from netbuilder.proto.renaming import clone_net, update_external_inputs
from netbuilder.proto.tensors import DTYPE_CODES, as_tensor, copy_aligned
from netbuilder.schema.records import remove_columns
from netbuilder.serialization import minidb

__all__ = [
    "DTYPE_CODES",
    "LEASES",
    "PARAMETER_UPDATE_PREFIX",
    "Blob",
    "NameAllocator",
    "OperatorMethods",
    "WeightClaim",
    "WeightOwner",
    "as_tensor",
    "build_context",
    "claim_weights",
    "clone_net",
    "copy_aligned",
    "copy_net_proto",
    "describe_fill_operator",
    "find_linked_blob",
    "get_argument_value",
    "get_blob_name",
    "get_current_net",
    "get_scoped_blob_name",
    "get_weight_claims",
    "join_names",
    "list_programs",
    "make_object_fill_operators",
    "make_operator_method",
    "minidb",
    "remove_columns",
    "tensors",
    "to_list",
    "update_external_inputs",
    "walk_operators",
]
