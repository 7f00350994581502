import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import netbuilder
from netbuilder import core, workspace


def test_each_loaded_model_keeps_its_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    predict_net = core.Net("predict")
    predict_net.Mul(["x", "w"], "y")
    netbuilder.save(predict_net, "predict.pb")
    for name, weight in {"first": 2, "second": 5}.items():
        init_net = core.Net("init")
        init_net.Const(np.float32([weight]), "w")
        netbuilder.save(init_net, f"{name}.pb")
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    try:
        shell.run_line_magic("load_ext", "netbuilder")
        first, second = (
            shell.run_line_magic("netbuilder", f"load {name}.pb predict.pb {name}") for name in ("first", "second")
        )
        assert [model.run(np.float32([1]))[0].item() for model in (first, second)] == [2, 5]
        shell.user_ns["private"] = workspace.Predictor("first.pb", "predict.pb")
        for variable, weight in {"first": 2, "second": 5, "private": 2}.items():
            shell.run_line_magic("netbuilder", f"source {variable}")
            assert workspace.FetchBlob("w") == weight
        assert second.run(np.float32([1]))[0] == 5
    finally:
        InteractiveShell.clear_instance()


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
def test_an_image_of_the_wrong_dtype_is_blamed_instead_of_the_weight(dtype):
    init_net = core.Net("init")
    init_net.Const(np.ones((1, 1, 2, 2), np.float32), "w")
    predict_net = core.Net("predict")
    predict_net.Conv([predict_net.Copy("image", "data"), "w"], "y", kernel=2)
    model = workspace.Predictor(init_net, predict_net)
    image = np.ones((1, 1, 2, 2), dtype)
    with pytest.raises(TypeError, match=f"^the input 'image' is {dtype}, but the model's weights are float32"):
        model.run(image)
    with pytest.raises(TypeError, match=rf"Convert the {dtype} operand with .astype\(np.float32\)"):
        model.workspace.run(predict_net)
    assert model.run(image.astype(np.float32))[0].item() == 4
