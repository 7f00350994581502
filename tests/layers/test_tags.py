import threading

import numpy as np
import pytest
from models import add_logistic_head, create_model, feed_batch, list_operator_types, make_float_field, make_id_field
from net_helpers import feed_blobs, fetch_lists

from netbuilder import core, layers, proto, schema, workspace
from netbuilder.layers import TagContext, Tags
from netbuilder.schema import List, Struct

GENERATORS = {
    "training": lambda *arguments: layers.generate_training_nets_forward_only(*arguments)[1],
    "eval": layers.generate_eval_net,
    "prediction": layers.generate_predict_net,
    "accumulate_pred": layers.generate_accumulate_pred_net,
}


def get_active_tags():
    return TagContext.current().tags


def list_contexts_using(model, op_type):
    return [context for context, generate in GENERATORS.items() if op_type in list_operator_types(generate(model))]


def test_blocks_nest_and_are_thread_local():
    tags_in_thread = []
    with Tags("a"), Tags(["b", "a"]) as inner:
        assert get_active_tags() == ["a", "b", "a"] and inner.tags == ["b", "a"]
        thread = threading.Thread(target=lambda: tags_in_thread.append(list(get_active_tags())))
        thread.start()
        thread.join()
        with TagContext(["c"]):
            assert get_active_tags() == ["c"]
        with pytest.raises(AssertionError, match="do not end with"):
            TagContext.current().remove_tags(["b"])
    assert tags_in_thread == [[]] and get_active_tags() == []


def test_an_empty_or_mutated_list_preserves_the_outer_tags():
    caller_tags = ["b"]
    with Tags("a"):
        with Tags([]):
            assert get_active_tags() == ["a"]
        with Tags(caller_tags) as block:
            caller_tags.append("c")
            block.tags.append("d")
        assert get_active_tags() == ["a"]


def test_a_decorator_tags_calls_and_the_bodies_of_generators():
    @Tags("d")
    def generate_tags():
        """Doc."""
        with Tags("e"):
            yield list(get_active_tags())
        yield list(get_active_tags())

    generator = generate_tags()
    assert (next(generator), get_active_tags()) == (["d", "e"], [])
    with Tags("z"):
        assert list(generator) == [["z", "d"]]
    assert (generate_tags.__name__, generate_tags.__doc__, Tags("d")(lambda: list(get_active_tags()))()) == (
        "generate_tags",
        "Doc.",
        ["d"],
    )


@pytest.mark.parametrize(
    ("tags", "contexts"),
    [
        (tuple(Tags.TRAIN_ONLY), ["training"]),
        ([Tags.EVAL_ONLY, "x"], ["eval"]),
        (set(Tags.PREDICTION_ONLY), ["prediction"]),
        (Tags.EXCLUDE_FROM_PREDICTION, ["training", "eval", "accumulate_pred"]),
    ],
)
def test_exclusion_tags_work_in_any_collection(tags, contexts):
    model, features, _ = create_model()
    model.Relu(features.x, tags=tags)
    with Tags(tags):
        model.FC(features.x, 2)
    assert list_contexts_using(model, "Relu") == list_contexts_using(model, "FC") == contexts


def test_include_tags_do_not_match_substrings():
    model, features, _ = create_model()
    model.Relu(features.x, tags="included")
    model.Tanh(features.x, tags="include")
    assert [list_operator_types(layers.generate_predict_net(model, tags)) for tags in ("included", [])] == [
        ["Relu"],
        [],
    ]


def test_reading_an_excluded_layer_names_both_layers():
    model, features, _ = create_model()
    model.FC(model.FC(features.x, 2, name="teacher", tags=Tags.TRAIN_ONLY), 2, name="student")
    with pytest.raises(AssertionError, match=r"(?s)'student'.*'teacher'.*exclude_from_prediction.*test_tags.py"):
        layers.generate_predict_net(model)


def test_records_omit_the_fields_of_excluded_layers():
    model, features, labels = create_model()
    model.output_schema = Struct(("a", model.Relu(features.x)), ("b", model.Tanh(features.x, tags=Tags.EVAL_ONLY)))
    model.add_metric_field("label", labels.label)
    serving = layers.generate_predict_net(model)
    evaluation = layers.generate_eval_net(model)
    assert serving.output_record().field_names() == ["a"] and serving.input_record() == features
    assert evaluation.output_record().field_names() == ["a", "b", "label"] and "label" in evaluation.input_record()


@pytest.mark.parametrize("use_copy", [False, True])
def test_a_selected_record_is_independent_of_its_source(backend, use_copy):
    model, features, _ = create_model(a=np.float32, b=np.float32)
    selected = model.SelectRecordByContext({"training": features.a, "prediction": features.b}, use_copy=use_copy)
    net = layers.generate_predict_net(model)
    assert list_operator_types(net) == ["Copy" if use_copy else "Alias"] and selected() == "unnamed_scalar"
    net.Scale(selected(), selected(), scale=10.0)
    feed_blobs(b=np.float32([1]))
    workspace.RunPlan([net, net])
    assert fetch_lists("b", selected()) == [[1], [10]]
    with pytest.raises(AssertionError, match="context 'eval'"):
        layers.generate_eval_net(model)


def test_a_selection_is_validated_at_construction():
    model, features, _ = create_model(
        a=make_float_field(2), b=make_float_field(3), c=make_id_field(3), d=make_id_field(4)
    )
    select = model.SelectRecordByContext
    with pytest.raises(AssertionError, match=r"'train' is neither.*Did you mean 'training'"):
        select({"train": features.a, "eval": features.a}, default_output_record_field="eval")
    with pytest.raises(AssertionError, match=r"'eval:v' is a column of float32\[3\].*float32\[2\]"):
        select({"training": {"v": features.a}, "eval": {"v": features.b}})
    with pytest.raises(AssertionError, match="categorical_limit=4"):
        select({"training": features.c, "eval": features.d})
    with pytest.raises(KeyError, match="'other'"):
        select({"training": features.a, "eval": features.a}, default_output_record_field="other")
    select({"training": features.c, "rest": features.d}, check_field_metas=False, default_output_record_field="rest")
    assert [layer.name for layer in model.layers] == ["select_record_by_context"]
    assert [generate(model).Proto().op[0].input[0] for generate in GENERATORS.values()] == ["c", "d", "d", "d"]


def test_placement_applies_to_parameters_gradients_and_updates():
    model, features, _ = create_model(layers.AdagradOptimizer(0.1))
    placement_tags = [Tags.COMPONENT + "items", Tags.GRADIENT_FROM_PS, Tags.SPARSE_SHARDED]
    pooled = model.SparseLookup(features.bag, 2, tags=[placement_tags, "private"], name="bags")
    with Tags(Tags.PREFER_GPU):
        add_logistic_head(model, model.Relu(pooled, tags=Tags.CPU_ONLY))
    init_net, net = layers.generate_training_nets(model)
    options = {op.type: op.device_option for op in net.Proto().op}
    initializer_options = [op.device_option for op in init_net.Proto().op if op.output[0].startswith("bags/w")]
    for option in [
        *initializer_options,
        options["SparseLengthsSum"],
        options["GatherGradient"],
        options["SparseAdagrad"],
    ]:
        assert option.extra_info == [*placement_tags, "layer:bags"]
    assert [options[op_type].device_type for op_type in ("FC", "FCGradient", "Adagrad", "Relu")] == [
        *[proto.CUDA] * 3,
        proto.CPU,
    ]
    feed_batch()
    assert len(initializer_options) == 2 and workspace.RunPlan([init_net, net])


def test_a_prediction_schema_layer_becomes_an_input_of_the_serving_net():
    model, features, _ = create_model(x=make_float_field(4), raw=List(np.int64))
    hashed = model.SparseFeatureHash(features.raw, modulo=1000)
    rehashed = model.SparseFeatureHash(hashed, modulo=5, name="rehashed", tags=Tags.PREDICTION_SCHEMA)
    add_logistic_head(model, model.Concat([features.x, model.SparseLookup(rehashed, 2)]))
    net = layers.generate_predict_net(model)
    assert net.input_record().field_names() == ["x", "rehashed:lengths", "rehashed:values"]
    assert net.input_record().rehashed.field_blobs() == rehashed.field_blobs()
    assert list_contexts_using(model, "IndexHash") == ["training", "eval", "accumulate_pred"]


def test_preprocessing_splits_off_without_changing_results():
    model, features, _ = create_model()
    add_logistic_head(
        model, model.Concat([model.Tanh(features.x, tags=Tags.PREPROCESSING), model.SparseLookup(features.id, 2)])
    )
    preprocessing_net = layers.generate_preprocessing_net(model)
    init_net, train_net = layers.generate_training_nets(model, preprocessed=True)
    assert (
        list_operator_types(preprocessing_net) == ["Tanh"]
        and "Tanh" not in list_operator_types(train_net)
        and "x" not in train_net.input_record()
    )
    assert preprocessing_net.output_record().field_blobs() == train_net.input_record().field_blobs()
    results = []
    for nets in ([init_net, preprocessing_net, train_net], list(layers.generate_training_nets(model))):
        feed_batch()
        workspace.RunPlan(nets)
        results.append(fetch_lists("head/w"))
    assert results[0] == results[1]
    model.Relu(model.output_schema.score, tags=Tags.PREPROCESSING, name="late")
    with pytest.raises(AssertionError, match=r"'late'.*'Sigmoid'"):
        layers.generate_preprocessing_net(model)


def test_scopes_share_parameters():
    model, features, _ = create_model()
    with core.NameScope("towers"), layers.ParameterSharing({"right": "left"}):
        for side in ("left", "right"):
            with core.NameScope(side):
                model.add_output_schema(side, model.FC(features.x, 2))
        with (
            core.NameScope("right"),
            layers.ParameterSharing({"other": "fc"}),
            pytest.raises(AssertionError, match="shape"),
        ):
            model.FC(features.x, 3, name="other")
    init_net, net = layers.generate_training_nets_forward_only(model)
    feed_batch()
    workspace.RunPlan([init_net, net])
    left, right = schema.FetchRecord(model.output_schema).field_blobs()
    assert model.params == ["towers/left/fc/w", "towers/left/fc/b"] and (left == right).all()
