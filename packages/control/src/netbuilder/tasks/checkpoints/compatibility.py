"""Comparing a job with the one that wrote a checkpoint."""

from collections.abc import Collection, Mapping

from .file_format import Fingerprint


def match_blob_names(saved: Fingerprint, current: Fingerprint) -> dict[str, str]:
    """Return the current name of each saved blob that the same operators use, regardless of generated names."""
    if saved.init_digest != current.init_digest:
        return {}
    is_epoch_equal = saved.epoch_digest == current.epoch_digest
    names_by_index = {index: name for name, index in current.blob_indices.items()}
    return {
        name: names_by_index[index]
        for name, index in saved.blob_indices.items()
        # External state is matched by name, because the job does not determine its initial value.
        if (is_epoch_equal or index < saved.init_blob_count) and name not in saved.external_names
    }


def find_changes(saved: Fingerprint, current: Fingerprint, state_names: Collection[str]) -> list[str]:
    """Describe why the two jobs may compute different results. `state_names` are the saved blobs."""
    changes = []
    if saved.init_digest != current.init_digest:
        changes.append("the operators or constants of init_group have changed")
    if saved.epoch_digest != current.epoch_digest:
        changes.append("the operators or constants of the epoch have changed")
    if changes:
        return changes

    names_by_index = {index: name for name, index in current.blob_indices.items()}
    renames = {name: names_by_index[index] for name, index in saved.blob_indices.items()}
    for name in saved.external_names:
        if renames.get(name, name) != name:
            changes.append(f"the job updates blob {renames[name]!r} instead of {name!r}")
    for name, digest in saved.input_digests.items():
        current_name = renames.get(name, name)
        if current_name not in state_names and current.input_digests.get(current_name, digest) != digest:
            changes.append(f"the value of the input blob {current_name!r} has changed")
    return changes


def find_type_mismatches(saved_types: Mapping[str, str], current_types: Mapping[str, str]) -> list[str]:
    return [
        f"blob {name!r} starts as {current_type}, but the saved job had {saved_types[name]}"
        for name, current_type in current_types.items()
        if saved_types.get(name, current_type) != current_type
    ]
