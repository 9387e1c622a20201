"""The files of a pretrained model, in a folder or under a Hugging Face name. Weights are safetensors only."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from huggingface_hub import errors, hf_hub_download
from safetensors import safe_open

from hkm.runtime.errors import InputError

CONFIG, PREPROCESSING = "config.json", "preprocessor_config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_EXAMPLE = "a name such as 'facebook/dinov2-small', or a folder that save_pretrained wrote"


def locate(name: str) -> tuple[Path, tuple[Path, ...]]:
    """The folder and its weight files. What has been downloaded once is used with no network."""
    if not name:
        raise InputError(f"The backbone's name is empty. Give {_EXAMPLE}.")
    path = Path(name).expanduser()
    if path.is_absolute() or path.exists() or name.startswith("."):
        if not path.is_dir():
            raise InputError(f"The backbone {name} is not a folder. Give {_EXAMPLE}.")
        return _gather(name, lambda file: path / file if (path / file).is_file() else None)
    with suppress(InputError):
        return _gather(name, lambda file: _fetch(name, file, cached=True))
    return _gather(name, lambda file: _fetch(name, file, cached=False))


def _gather(name: str, find: Callable[[str], Path | None]) -> tuple[Path, tuple[Path, ...]]:
    def need(file: str, advice: str) -> Path:
        if (found := find(file)) is None:
            raise InputError(f"The backbone {name} has no {file}. {advice}")
        return found

    folder = need(CONFIG, f"Give {_EXAMPLE}.").parent
    need(PREPROCESSING, "It must be a model for images, saved together with its image processor.")
    shards = [_WEIGHTS]
    if find(_WEIGHTS) is None and (index := find(_INDEX)) is not None:
        try:
            shards = sorted({Path(file).name for file in json.loads(index.read_bytes())["weight_map"].values()})
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"The backbone {name} has a damaged {_INDEX}. Save or download it again.") from None
    advice = "Other formats can run code, and are not loaded. If you trust it, load it and call save_pretrained."
    return folder, tuple(need(file, advice) for file in shards)


def _fetch(name: str, file: str, *, cached: bool) -> Path | None:
    try:
        return Path(hf_hub_download(name, file, local_files_only=cached))
    except errors.GatedRepoError:
        raise InputError(f"The backbone {name} is gated. Accept its terms at Hugging Face, then log in.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"There is no folder {name!r}, and no public Hugging Face model. Give {_EXAMPLE}.") from None
    except errors.RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the client's transport has errors of its own
        if cached:
            return None
        answers = (getattr(each, "response", None) for each in (error, error.__cause__))
        if status := next((answer.status_code for answer in answers if answer is not None), None):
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
