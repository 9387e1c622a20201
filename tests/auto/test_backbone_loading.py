"""Where backbones come from, and that each gives its own states whatever the caller does."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from oracles.backbones import DEVIATION, MEAN, downloaded, saved, tiny

import hkm
from hkm.auto.image.backbone_features import open_backbone

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore:This model may be no better than guessing")  # the images are noise

FIRST, SECOND = "a" * 40, "b" * 40
X, Y = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8), np.arange(12) % 2


def fit(backbone):
    return hkm.HKMClassifier(backbone=str(backbone), effort="low", symmetry=None).fit(X, Y)


def noise(side, count=3):
    return np.random.default_rng(0).standard_normal((count, side, side, 3), np.float32)


def root(means):
    return means / np.sqrt(np.abs(means) + 1e-3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny(transformers, tmp_path_factory.mktemp("backbones") / "vit")


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A function that puts a commit into an empty Hugging Face cache, as the newest."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def publish(commit, seed):
        (references := tmp_path / "models--someone--vit" / "refs").mkdir(parents=True, exist_ok=True)
        (references / "main").write_text(commit)
        return tiny(transformers, references.parent / "snapshots" / commit, seed=seed)

    return publish


def test_a_model_opens_offline_from_its_own_revision(offline, tmp_path):
    first, model = offline(FIRST, seed=0), fit("someone/vit")
    hkm.save(model, path := tmp_path / "model.hkm")
    assert f"revision {FIRST[:12]}" in model.choices_["backbone"]
    offline(SECOND, seed=1)
    assert fit("someone/vit").model_.backbone.revision == SECOND
    np.testing.assert_array_equal(hkm.load(path).predict_proba(X), model.predict_proba(X))

    shutil.rmtree(first)
    with pytest.raises(hkm.InputError, match=f"other weights.* its revision {FIRST}"):
        hkm.load(path).predict(X)
    offline("c" * 40, seed=0)  # another commit, with the same weights
    np.testing.assert_array_equal(hkm.load(path).predict_proba(X), model.predict_proba(X))


def test_all_files_come_from_one_commit_and_a_mirror_may_lack_some(folder, tmp_path, monkeypatch):
    snapshot, asked = shutil.copytree(folder, tmp_path / FIRST), {}
    processor = snapshot / "preprocessor_config.json"
    (snapshot / "processor_config.json").write_text(json.dumps({"image_processor": json.loads(processor.read_text())}))
    processor.unlink()

    def download(name, file, revision, local_files_only):
        if local_files_only:
            raise FileNotFoundError
        asked[file] = revision
        if not (snapshot / file).exists():
            answer = SimpleNamespace(status_code=404, headers={}, request=None)
            raise pytest.importorskip("huggingface_hub.errors").HfHubHTTPError("no", response=answer)
        return str(snapshot / file)

    monkeypatch.setattr("hkm.torch.hub.hf_hub_download", download)
    for name in ("someone/vit", str(snapshot)):
        np.testing.assert_allclose(open_backbone(name).offset, -np.divide(MEAN, DEVIATION), rtol=1e-5)
    assert asked.pop("config.json") is None and set(asked.values()) == {FIRST}

    (snapshot / "processor_config.json").write_text("{}")
    with pytest.raises(hkm.InputError, match="no image processor"):
        open_backbone(str(snapshot))


@pytest.mark.parametrize("written", [r"C:\Users\Zoë\models\vit", r"\\server\share\vit", "/home/zoë/vit"])
def test_a_folder_of_another_system_is_found_in_the_working_directory(folder, written, tmp_path, monkeypatch):
    model = fit(folder)
    wanted = model.predict_proba(X)
    model.model_ = replace(model.model_, backbone=replace(model.model_.backbone, name=written))
    hkm.save(model, path := tmp_path / "model.hkm")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hkm.InputError, match="a folder named 'vit'"):
        hkm.load(path).predict(X)
    monkeypatch.chdir(folder.parent)
    np.testing.assert_array_equal(hkm.load(path).predict_proba(X), wanted)
    again = hkm.HKMClassifier(backbone="vit").fit(X, Y, like=hkm.load(path))
    np.testing.assert_allclose(again.predict_proba(X), wanted, atol=0.02)


def test_threads_get_their_own_states(folder):
    pretrained, batches = open_backbone(str(folder)), np.split(noise(16, 120), 60)
    with hkm.resources(threads=1):
        wanted = [np.hstack(pretrained.stages(batch)) for batch in batches]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda batch: np.hstack(pretrained.stages(batch)), batches))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_trying_a_small_side_does_not_change_a_model(tmp_path):
    """Swin cuts its windows down to a small image, and leaves them so."""
    sizes = {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 1], "window_size": 4, "initializer_range": 0.3}
    swin = transformers.SwinModel(transformers.SwinConfig(image_size=64, patch_size=4, **sizes)).eval()
    pretrained = open_backbone(str(saved(swin, tmp_path, 64)))
    for side in (16, 32):
        pretrained.side_near(side)
    with torch.no_grad():
        last = swin(torch.from_numpy(noise(64)).movedim(-1, 1), output_hidden_states=True).hidden_states[-1]
    np.testing.assert_allclose(pretrained.states(noise(64), lambda state: state)[-1], last, atol=1e-4)


def test_the_callers_autocast_does_not_leak_in(folder):
    pretrained = open_backbone(str(folder))
    with torch.autocast("cpu", torch.bfloat16):
        inside = pretrained.stages(noise(16))
    np.testing.assert_array_equal(inside, pretrained.stages(noise(16)))


def sam(channels):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 2, "mlp_dim": 8, "output_channels": 8, "window_size": 2}
    config = transformers.SamVisionConfig(
        hidden_size=channels, image_size=16, patch_size=4, global_attn_indexes=[1], initializer_range=0.2, **sizes
    )
    return transformers.SamVisionModel(config).eval()


def test_maps_with_their_channels_last_are_pooled_over_their_positions(tmp_path):
    model = sam(channels=12)
    fitted = fit(saved(model, tmp_path, 16)).model_
    pixels = torch.tensor((X / 255 - MEAN) / DEVIATION, dtype=torch.float32).movedim(-1, 1)
    with torch.no_grad():
        last = model(pixels, output_hidden_states=True).hidden_states[-1].numpy()
    assert last.shape == (12, 4, 4, 12)
    np.testing.assert_allclose(fitted.backbone(fitted.inputs(X)[:])[-1], root(last.mean((1, 2))), atol=1e-3)
    as_in_old_files = replace(fitted.backbone, finds_channels=False)
    np.testing.assert_allclose(as_in_old_files(fitted.inputs(X)[:])[-1], root(last.mean((2, 3))), atol=1e-3)


def test_maps_whose_channels_cannot_be_found_are_refused(tmp_path):
    with pytest.raises(hkm.InputError, match="as many channels as rows"):
        fit(saved(sam(channels=4), tmp_path, 16))


def test_no_kernel_is_asked_for(folder, tmp_path, monkeypatch):
    asked, copy = [], shutil.copytree(folder, tmp_path / "copy")
    config = {**json.loads((copy / "config.json").read_text()), "attn_implementation": "someone/kernel"}
    (copy / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *rest: asked.append(use))
    np.testing.assert_array_equal(
        open_backbone(str(copy)).stages(noise(16)), open_backbone(str(folder)).stages(noise(16))
    )
    assert asked and not any(asked)


def test_an_old_transformers_is_refused(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("hkm.torch.transformers_models.transformers.__version__", "5.4.0")
    with pytest.raises(hkm.InputError, match="5.4.0 is too old"):
        open_backbone(str(shutil.copytree(folder, tmp_path / "copy")))


def timm_folder(folder, architecture, weights, side, fixed=False, **arguments):
    described = {"input_size": [3, side, side], "fixed_input_size": fixed, "mean": MEAN, "std": DEVIATION}
    config = {"architecture": architecture, "num_classes": 1000, "model_args": arguments, "pretrained_cfg": described}
    (folder / "config.json").write_text(json.dumps(config))
    pytest.importorskip("safetensors.torch").save_file(weights, folder / "model.safetensors")
    return str(folder)


def test_a_missing_timm_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(hkm.InputError, match="needs the package timm. Install hkm with its extra 'backbones'"):
        open_backbone(timm_folder(tmp_path, "resnet18", {"any": torch.ones(1)}, 16))


def test_timms_convolutional_models(tmp_path):
    own = pytest.importorskip("timm").create_model("test_resnet").eval()
    fitted = fit(timm_folder(tmp_path, "test_resnet", own.state_dict(), 16)).model_
    with torch.no_grad():
        last = own.forward_features(torch.tensor((X / 255 - MEAN) / DEVIATION, dtype=torch.float32).movedim(-1, 1))
    np.testing.assert_allclose(fitted.backbone(fitted.inputs(X)[:])[-1], root(last.mean((2, 3)).numpy()), atol=1e-3)


def test_timms_transformers_give_their_class_token_at_any_side(tmp_path):
    own = pytest.importorskip("timm").create_model("test_vit", img_size=64, depth=2, num_classes=0).eval()
    pretrained = open_backbone(timm_folder(tmp_path, "test_vit", own.state_dict(), 64, fixed=True, depth=2))
    with torch.no_grad():
        tokens = own.forward_features(torch.from_numpy(noise(64)).movedim(-1, 1)).numpy()
    wanted = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])
    np.testing.assert_allclose(pretrained.stages(noise(64))[-1], wanted, atol=0.02)  # the norms' epsilons differ
    assert pretrained.side_near(45) == 48


@pytest.mark.parametrize(
    ("architecture", "weights", "words"),
    [("hf-hub:someone/model", 1, "runs no code"), ("test_resnet", 0, "no weights"), ("test_resnet", 1, "Missing key")],
)
def test_timm_fetches_nothing_and_makes_up_no_weights(tmp_path, architecture, weights, words):
    pytest.importorskip("timm")
    with pytest.raises(hkm.InputError, match=words):
        open_backbone(timm_folder(tmp_path, architecture, {"any": torch.ones(1)} if weights else {}, 16))


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k"])
def test_timms_names(name):
    timm, full = pytest.importorskip("timm"), downloaded("timm/resnet18.a1_in1k")
    weights = pytest.importorskip("huggingface_hub").try_to_load_from_cache(full, "model.safetensors")
    own, pretrained = timm.create_model("resnet18", checkpoint_path=weights).eval(), open_backbone(name)
    with torch.no_grad():
        last = own.forward_features(torch.from_numpy(noise(64)).movedim(-1, 1)).numpy()
    assert pretrained.name == full and pretrained.side == 224
    np.testing.assert_allclose(pretrained.stages(noise(64))[-1], root(last.mean((2, 3))), atol=1e-3)
