"""Whether a model ignores gain: a positive factor on each band or channel, such as exposure or loudness."""

import numpy as np

from hkm.auto.head import probe, unit_gram
from hkm.machines.regression import Regression
from hkm.machines.task import Task

GAINS = ("auto", "ignore", "keep")

_MARGIN = 1.0  # standard errors by which keeping gain must lower a probe's loss

# On an easy task a steady fall can be too small to change a prediction, and a probe's few templates lean on gain more
# than the final network does. So the fall must also pass a trifle.
_TRIFLE = 0.002
_TRIFLE_OF_LOG_LOSS = 0.02  # sets whose probes gained less lost no accuracy without gain; satellite tiles gain 0.05
_TRIFLE_OF_SQUARES = 0.03  # as a share of the loss

_GAIN_SHARES = (0.03, 0.3)  # of a probe's kernel: gain as one hint among many, and as the main one
_SAME_GAIN = 1e-3  # gains within this share of each other are alike but for rounding


def keeping_is_better(ignored: np.ndarray, kept: np.ndarray, trifle: float = _TRIFLE) -> bool:
    """Given each example's left-out loss with gain ignored and with it kept."""
    falls = ignored - kept
    return bool(falls.mean() > max(_MARGIN * falls.std() / np.sqrt(len(falls)), trifle))


def gains_help(gram: np.ndarray, gains: np.ndarray, task: Task) -> bool:
    """Whether the examples' `gains` (n, channels) add to features that ignore them, given those features' `unit_gram`.

    That needs no second pass, and is far steadier than comparing two draws of templates.
    """
    logs = np.log(np.maximum(gains, _SAME_GAIN)).astype(np.float32)
    if not (varied := np.ptp(logs, axis=0) > _SAME_GAIN).any():
        return False
    ignored, own = probe(gram, task), unit_gram(logs[:, varied])
    trifle = _TRIFLE_OF_SQUARES * ignored.mean() if isinstance(task, Regression) else _TRIFLE_OF_LOG_LOSS
    return any(keeping_is_better(ignored, probe(gram + share * own, task), trifle) for share in _GAIN_SHARES)


def gain_choice(gain: str, asked: str) -> dict[str, str]:
    """The line of a model's `choices` that says what became of gain."""
    if gain == "ignore":
        return {"gain": "ignored: a factor on a band or channel changes nothing"}
    return {"gain": "kept, since it helps" if asked == "auto" else "kept"}
