"""The files of a pretrained model, in a folder or under a Hugging Face name. Weights are safetensors only."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import errors, hf_hub_download
from safetensors import safe_open

from hkm.runtime.errors import InputError
from hkm.torch import timm_models

CONFIG = "config.json"
_IMAGE_PROCESSOR, _PROCESSOR = "preprocessor_config.json", "processor_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_EXAMPLE = "a name such as 'facebook/dinov2-small' or 'timm/resnet18.a1_in1k', or a folder that save_pretrained wrote"


@dataclass(frozen=True)
class Snapshot:
    """A model's files on this machine. `name` is its full path, or else the repository whose `revision` they are."""

    name: str
    revision: str | None
    folder: Path
    settings: tuple[Path, ...]
    weights: tuple[Path, ...]


def locate(name: str, revision: str | None = None) -> Snapshot:
    """What has been downloaded once is used with no network.

    If `revision` cannot be had, another that is here stands in. The caller compares their weights.
    """
    if not name:
        raise InputError(f"The backbone's name is empty. Give {_EXAMPLE}.")
    path = Path(name).expanduser()
    if revision is None and (path.is_absolute() or path.exists() or name.startswith(".")):
        if not path.is_dir():
            raise InputError(f"The backbone {name} is not a folder. Give {_EXAMPLE}.")
        path = path.absolute()
        files = _gather(name, lambda file: path / file if (path / file).is_file() else None)
        return Snapshot(str(path), None, path, *files)
    name = repository(name)
    with suppress(InputError):
        return _snapshot(name, revision, cached=True)
    try:
        return _snapshot(name, revision, cached=False)
    except InputError:
        with suppress(InputError):
            return _snapshot(name, None, cached=True)
        raise


def repository(name: str) -> str:
    """The Hugging Face name for any of timm's ways to name a model."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    return name if "/" in name else timm_models.repository(name) or name


def _snapshot(name: str, revision: str | None, *, cached: bool) -> Snapshot:
    """All files come from the commit of the first, whatever happens to the repository meanwhile."""
    config = _fetch(name, CONFIG, revision, cached=cached)
    if config is None:
        raise InputError(f"The backbone {name} has no {CONFIG}. Give {_EXAMPLE}.")
    commit = config.parent.name
    files = _gather(name, lambda file: config if file == CONFIG else _fetch(name, file, commit, cached=cached))
    return Snapshot(name, commit, config.parent, *files)


def _gather(name: str, find: Callable[[str], Path | None]) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """The files of settings, and those of weights."""

    def need(file: str, advice: str) -> Path:
        if (found := find(file)) is None:
            raise InputError(f"The backbone {name} has no {file}. {advice}")
        return found

    def damaged(file: str) -> InputError:
        return InputError(f"The backbone {name} has a damaged {file}. Save or download it again.")

    def read(path: Path) -> dict[str, Any]:
        with suppress(ValueError):
            if isinstance(entries := json.loads(path.read_bytes()), dict):
                return entries
        raise damaged(path.name)

    settings = [need(CONFIG, f"Give {_EXAMPLE}.")]
    if not timm_models.claims(read(settings[0])):  # timm keeps its preprocessing in the config
        processor = find(_IMAGE_PROCESSOR) or find(_PROCESSOR)
        if processor is None or (processor.name == _PROCESSOR and "image_processor" not in read(processor)):
            raise InputError(
                f"The backbone {name} has no image processor, in {_IMAGE_PROCESSOR} or {_PROCESSOR}. It must be a "
                "model for images, saved together with its image processor."
            )
        settings.append(processor)
    shards = [_WEIGHTS]
    if find(_WEIGHTS) is None and (index := find(_INDEX)) is not None:
        try:
            shards = sorted({Path(file).name for file in read(index)["weight_map"].values()})
        except (LookupError, TypeError, AttributeError):
            raise damaged(_INDEX) from None
    advice = "Other formats can run code, and are not loaded. If you trust it, load it and call save_pretrained."
    return tuple(settings), tuple(need(file, advice) for file in shards)


def _fetch(name: str, file: str, revision: str | None, *, cached: bool) -> Path | None:
    try:
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=cached))
    except errors.GatedRepoError:
        raise InputError(f"The backbone {name} is gated. Accept its terms at Hugging Face, then log in.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"There is no folder {name!r}, and no public Hugging Face model. Give {_EXAMPLE}.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"The backbone {name} no longer has the revision {revision}. Fit again.") from None
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client's transport has errors of its own
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        status = next((answer.status_code for answer in answers if answer is not None), None)
        if cached or (status == HTTPStatus.NOT_FOUND and file != CONFIG):  # a mirror does not say what it lacks
            return None
        if status:
            raise InputError(
                f"Hugging Face did not give the backbone {name} (status {status}). Check the name, and that the "
                "model is public; or pass a folder that holds it."
            ) from error
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise InputError(f"The backbone {name} could not be stored: {error}.") from error
        raise InputError(
            f"The backbone {name} is not on this machine, and Hugging Face cannot be reached. Connect once, with "
            "HF_HUB_OFFLINE unset, or pass a folder that holds it."
        ) from error


def fingerprint(weights: tuple[Path, ...]) -> str:
    """SHA-256 over each tensor's name, type, shape and bytes, however they are spread over files."""
    digests = []
    for path in weights:
        with safe_open(path, framework="pt") as file:
            for key in file.keys():  # noqa: SIM118
                tensor = file.get_tensor(key)
                content = hashlib.sha256(tensor.reshape(-1).view(torch.uint8).numpy().data).hexdigest()
                digests.append(f"{key} {tensor.dtype} {tuple(tensor.shape)} {content}")
    return hashlib.sha256("\n".join(sorted(digests)).encode()).hexdigest()
