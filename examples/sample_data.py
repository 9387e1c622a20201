"""Write the made-up files that the tutorials use: python examples/sample_data.py parts|sounds|loans"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

HEIGHT, WIDTH = 128, 256
RATE = 8000
CALLS = ("rising", "falling", "trill")


def part(rng: np.random.Generator, scratched: bool) -> Image.Image:
    """A brushed plate with two holes, under uneven light."""
    grain = gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), (0.6, 6))
    light = gaussian_filter(rng.normal(size=(HEIGHT, WIDTH)), 30)
    plate = 150 + 6 * grain / grain.std() + 8 * light / light.std()
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    for column in (28, WIDTH - 28):
        distance = np.hypot(rows - HEIGHT / 2 - rng.normal(), columns - column - rng.normal())
        plate -= 100 * np.clip(12 - distance, 0, 1)
    if scratched:
        mask = Image.new("L", (WIDTH, HEIGHT))
        start = rng.uniform((60, 10), (WIDTH - 60, HEIGHT - 35))
        ImageDraw.Draw(mask).line([tuple(start), tuple(start + (rng.uniform(-10, 10), 22))], fill=255, width=2)
        plate -= 0.2 * gaussian_filter(np.asarray(mask, float), 0.5)
    return Image.fromarray(plate.clip(0, 255).astype(np.uint8))


def write_parts(rng: np.random.Generator) -> None:
    counts = {"train/good": 40, "train/scratched": 16, "test/good": 10, "test/scratched": 10}
    for folder, count in counts.items():
        Path("parts", folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            part(rng, folder.endswith("scratched")).save(f"parts/{folder}/{number:02}.png")


def call(rng: np.random.Generator, name: str, pitch: float) -> np.ndarray:
    """A whistle with an overtone, somewhere in about half a second of noise."""
    time = np.linspace(-1, 1, rng.integers(1600, 2400))
    bend = {"rising": time, "falling": -time, "trill": np.sin(12 * time)}[name]
    phase = 2 * np.pi * np.cumsum(pitch * (1 + 0.25 * bend)) / RATE
    whistle = np.hanning(len(time)) ** 0.5 * (np.sin(phase) + 0.4 * np.sin(2 * phase))
    clip = np.pad(whistle, rng.integers(600, 1400, 2))
    return rng.uniform(0.03, 0.3) * (clip + 0.3 * rng.normal(size=len(clip)))


def write_sounds(rng: np.random.Generator) -> None:
    birds = {"train": {"ada": 800, "bo": 950, "cy": 1100, "di": 1250}, "test": {"eli": 1020}}
    for split, pitches in birds.items():
        for name in CALLS:
            Path("calls", split, name).mkdir(parents=True, exist_ok=True)
            for bird, pitch in pitches.items():
                for number in range(4):
                    soundfile.write(f"calls/{split}/{name}/{bird}_{number}.wav", call(rng, name, pitch), RATE)


def write_loans(rng: np.random.Generator, count: int = 1500) -> None:
    income = rng.lognormal(10.6, 0.5, count).round(-2)
    amount = rng.lognormal(9.2, 0.6, count).round(-2)
    purpose = rng.choice(["car", "home", "business", "study"], count)
    late = rng.poisson(0.5, count)
    risk = -0.6 + 1.8 * np.log(amount / income) + 0.9 * late + 1.2 * (purpose == "business")
    loans = pd.DataFrame(
        {
            "loan": [f"L{number:04}" for number in range(count)],
            "income": np.where(rng.random(count) < 0.05, np.nan, income),
            "amount": [f"${each:,.0f}" for each in amount],
            "purpose": purpose,
            "late_payments": late,
            "branch": rng.choice(["north", "south", "web"], count),
            "outcome": np.where(rng.logistic(size=count) < risk, "bad", "good"),
        }
    )
    loans[:1000].to_csv("loans.csv", index=False)
    loans[1000:].to_csv("later.csv", index=False)


if __name__ == "__main__":
    writers = {"parts": write_parts, "sounds": write_sounds, "loans": write_loans}
    if sys.argv[1:] not in [[name] for name in writers]:
        sys.exit(__doc__)
    writers[sys.argv[1]](np.random.default_rng(0))
