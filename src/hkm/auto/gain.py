"""Whether a model ignores gain: a positive factor on each band or channel, such as exposure or loudness."""

import numpy as np

GAINS = ("auto", "ignore", "keep")

# Keeping gain is clearly better if it lowers a probe's loss by so many standard errors, and by more than a trifle
# of the loss of guessing. On an easy task a steady gain can be too small to change any prediction.
_MARGIN = 1.0
_TRIFLE = 0.002


def keeping_is_better(ignored: np.ndarray, kept: np.ndarray) -> bool:
    """Given each example's left-out loss with gain ignored and with it kept."""
    falls = ignored - kept
    return bool(falls.mean() > max(_MARGIN * falls.std() / np.sqrt(len(falls)), _TRIFLE))


def gain_choice(gain: str, asked: str) -> dict[str, str]:
    """The line of a model's `choices` that says what became of gain."""
    if gain == "ignore":
        return {"gain": "ignored: a factor on a band or channel changes nothing"}
    return {"gain": "kept, since it helps" if asked == "auto" else "kept"}
