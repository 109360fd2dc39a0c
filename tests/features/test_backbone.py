import json
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import layer_norm

from pyrapool import Classifier, PyrapoolError, load
from pyrapool.core.errors import Notice
from pyrapool.features.backbone import plain_config
from pyrapool.features.runtimes import Runtime, run_backbone
from pyrapool.features.weights import fetch_backbone
from pyrapool.nn.devices import round_weights


@pytest.mark.parametrize("size", [(64, 64), (16, 104)])
def test_own_forward_pass_equals_the_librarys(size, tiny):
    backbone, pixels = fetch_backbone(tiny["backbone"]), torch.rand(2, 3, *size)
    mean, deviation = (torch.tensor(each)[:, None, None] for each in (backbone.mean, backbone.deviation))
    with torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(tiny["backbone"])
        states = reference((pixels - mean) / deviation, output_hidden_states=True).hidden_states
    found = run_backbone(backbone, Runtime((1, 3), torch.device("cpu"), torch.float32), pixels)
    # The weights are rounded to half precision.
    assert torch.allclose(
        found, torch.cat([layer_norm(states[depth], (32,)) for depth in (1, 3)], 2), atol=0.02
    )
    assert torch.allclose(found, backbone.build((1, 3))(pixels), atol=1e-3)


def test_models_of_one_backbone_hold_one_copy(pretrained, tmp_path):
    pretrained.save(tmp_path / "m")
    assert (
        load(tmp_path / "m").model_.predictor.encoder.backbone is pretrained.model_.predictor.encoder.backbone
    )


def test_the_real_backbone_takes_the_quick_path(hub):
    backbone = hub()
    assert backbone.choose_depths(None) == (6, 9, 12)
    assert backbone.is_dinov2


SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 8,
    "image_size": 32,
}


TOWER = SMALL | {"intermediate_size": 32}
TOWERS = {
    "vision_config": TOWER,
    "text_config": TOWER | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1},
}
SWIN = {"embed_dim": 8, "depths": [2, 2, 2], "num_heads": [1, 1, 2], "window_size": 4, "image_size": 64}
MAE = TOWER | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 16}


def save_random(kind, config, folder, preprocessor=(("image_mean", 0.5), ("image_std", 0.25))):
    """Saves a checkpoint as its makers do: ViT-MAE with its decoder, and Swin with its classifier."""
    torch.manual_seed(0)
    published = {"vit_mae": "AutoModelForPreTraining", "swin": "AutoModelForImageClassification"}
    maker = getattr(transformers, published.get(kind, "AutoModel"))
    network = maker.from_config(transformers.AutoConfig.for_model(kind, **config)).eval()
    network.save_pretrained(folder)
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(dict(preprocessor)))
    return network


each_architecture = pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("vit", TOWER),
        ("clip", TOWERS),
        ("siglip", TOWERS),
        ("swin", SWIN),
        ("vit_mae", MAE),
        ("dinov2_with_registers", SMALL),
        ("convnext", {"hidden_sizes": [8, 8, 16, 32], "depths": [1, 1, 1, 1]}),
    ],
)


@each_architecture
def test_other_architectures_learn_and_reload(kind, config, stripes, tmp_path):
    save_random(kind, config, tmp_path / "b")
    Classifier(backbone=str(tmp_path / "b"), tokens=36, views=False).fit(*stripes(8)).save(tmp_path / "m")
    shutil.rmtree(tmp_path / "b")
    assert load(tmp_path / "m").score(*stripes(5, seed=1)) >= 0.8


@each_architecture
def test_rounding_the_weights_once_changes_nothing_under_autocast(kind, config, tmp_path):
    save_random(kind, config, tmp_path)
    taps, pixels = fetch_backbone(str(tmp_path)).build((1, 2)), torch.rand(1, 3, 64, 64)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        expected = taps(pixels)[-1]
    round_weights(taps, torch.bfloat16)
    assert {each.weight.dtype for each in taps.modules() if isinstance(each, torch.nn.Linear)} <= {
        torch.bfloat16
    }
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(taps(pixels)[-1], expected)


def assert_tokens_are(expected, backbone, depth, pixels):
    (found,) = backbone.build((depth,))(pixels * 0.25 + 0.5)
    assert torch.allclose(found[-len(expected) :], layer_norm(expected, expected.shape[1:]), atol=0.02)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_two_tower_model_gives_the_tokens_of_its_vision_tower(kind, tmp_path):
    network, pixels = save_random(kind, TOWERS, tmp_path), torch.randn(1, 3, 32, 32)
    backbone = fetch_backbone(str(tmp_path))
    assert backbone.patch == 8
    assert not [name for name in backbone.weights if "text" in name]
    states = []
    network.vision_model.encoder.layers[0].register_forward_hook(lambda *call: states.append(call[-1]))
    network.vision_model(pixels)
    assert_tokens_are(states[0][0], backbone, 1, pixels)


def test_a_masked_autoencoder_gives_every_token_in_its_place(tmp_path):
    network = save_random("vit_mae", MAE | {"mask_ratio": 0.0}, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"mask_ratio": 0.75}
    (tmp_path / "config.json").write_text(json.dumps(config))
    output = network.vit(pixels := torch.randn(1, 3, 32, 32), output_hidden_states=True)
    unshuffled = output.hidden_states[1][0, 1:][output.ids_restore[0]]
    assert_tokens_are(unshuffled, fetch_backbone(str(tmp_path)), 1, pixels)


def test_swin_gives_the_librarys_tokens_even_after_a_smaller_image(tmp_path):
    network, pixels = save_random("swin", SWIN, tmp_path), torch.randn(1, 3, 64, 64)
    maps = network.swin(pixels, output_hidden_states=True).reshaped_hidden_states[3]
    # Building it runs it on an image that is smaller than the last stage's window.
    assert_tokens_are(maps[0].flatten(1).T, fetch_backbone(str(tmp_path)), 3, pixels)


@pytest.mark.parametrize(
    ("preprocessor", "mean", "deviation"),
    [
        ({"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 3]}, (0.1, 0.2, 0.3), (1, 2, 3)),
        ({"do_normalize": False, "image_mean": 0.5, "image_std": 0.5}, (0,) * 3, (1,) * 3),
        ({"do_rescale": False, "image_mean": 127.5, "image_std": 255}, (0.5,) * 3, (1,) * 3),
    ],
)
def test_pixels_are_normalised_as_the_preprocessor_says(preprocessor, mean, deviation, tmp_path):
    save_random("vit", TOWER, tmp_path, preprocessor)
    backbone = fetch_backbone(str(tmp_path))
    assert (backbone.mean, backbone.deviation) == (mean, deviation)


def test_a_folder_with_no_preprocessor_gets_its_architectures_normalisation_or_is_refused(tmp_path):
    save_random("siglip", TOWERS, tmp_path / "a", None)
    with pytest.warns(Notice, match="preprocessor_config.json"):
        assert fetch_backbone(str(tmp_path / "a")).mean == (0.5, 0.5, 0.5)
    save_random("deit", TOWER, tmp_path / "b", None)
    with pytest.raises(PyrapoolError, match="how its pixels are normalised"):
        fetch_backbone(str(tmp_path / "b"))


@pytest.mark.parametrize("lost", ["preprocessor_config.json", "model-00002-of-*"])
def test_an_incomplete_hub_cache_is_completed_or_refused(lost, tmp_path, monkeypatch):
    whole, cached, revisions = tmp_path / "whole", tmp_path / "cached", []
    save_random("vit", TOWER, tmp_path / "b").save_pretrained(whole, max_shard_size="40KB")
    shutil.copy(tmp_path / "b" / "preprocessor_config.json", whole)
    (file,) = shutil.copytree(whole, cached).glob(lost)
    file.unlink()

    def download(name, revision, allow_patterns):
        revisions.append(revision)
        for pattern in allow_patterns:
            for each in whole.glob(pattern):
                shutil.copy(each, cached)
        return cached

    monkeypatch.setattr(
        "huggingface_hub.try_to_load_from_cache", lambda *_, **__: str(cached / "config.json")
    )
    # Offline, the hub's client either fails or gives the folder as it is.
    for offline in (Mock(side_effect=ConnectionError), Mock(return_value=cached)):
        monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
        with pytest.raises(PyrapoolError, match=f"lacks {file.name}"):
            fetch_backbone("facebook/dinov2-small")
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    for _ in range(2):
        assert fetch_backbone("facebook/dinov2-small").digest == fetch_backbone(str(tmp_path / "b")).digest
    assert [len(revision) for revision in revisions] == [40]


def test_a_model_to_start_from_does_not_override_the_backbone(pretrained, pyrapool, stripes, tmp_path):
    pretrained.save(tmp_path / "m")
    for number, (image, label) in enumerate(zip(*stripes(2), strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "data" / label / f"{number}.png")
    command = ["train", tmp_path / "data", "-o", tmp_path / "n", "--start-from", tmp_path / "m"]
    status, _, messages = pyrapool(*command, "--set", "backbone=facebook/dinov2-small")
    assert (status, "has the backbone 'tiny'" in messages) == (1, True)
    assert pyrapool(*command, "--preset", "fast")[0] == 0


@pytest.mark.slow
def test_resnet_50(hub, stripes):
    hub("microsoft/resnet-50")
    classifier = Classifier(backbone="microsoft/resnet-50", tokens=25, views=False).fit(*stripes(3))
    assert classifier.model_.predictor.encoder.depths == (2, 3, 4)
    assert classifier.score(*stripes(3, seed=1)) == 1


def test_offline_names_the_files_and_the_other_methods(offline, stripes):
    with pytest.raises(PyrapoolError, match=r"(?s)model\.safetensors.*start=MODEL.*method='mlcw'"):
        Classifier().fit(*stripes(2))


def test_an_earlier_model_supplies_the_weights(offline, pretrained, stripes, tmp_path):
    pretrained.save(tmp_path / "m")
    again = Classifier(tokens=64, start=tmp_path / "m").fit(*stripes(8))
    images, _ = stripes(1, seed=1)
    assert np.array_equal(again.predict_proba(images), pretrained.predict_proba(images))
    assert again.model_.settings["backbone"] == "tiny"


def test_pickled_and_damaged_weights_are_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny["backbone"], tmp_path / "b")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(PyrapoolError, match="can run code"):
        fetch_backbone(str(folder))
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(PyrapoolError, match="damaged"):
        fetch_backbone(str(folder))


def test_a_configuration_cannot_name_code_or_paths():
    risky = {"auto_map": {}, "_name_or_path": "/x", "attn_implementation": "a/b", "quantization_config": {}}
    assert plain_config(json.loads(json.dumps(risky | {"inner": risky, "depths": [1]}))) == {
        "inner": {},
        "depths": [1],
    }
