"""Draw the figures of docs/theory.md, and print the numbers that it quotes.

    python examples/theory_figures.py docs/figures [NAME...]

The data are generated, or scikit-learn's digits. The figure "transfer" needs PyTorch.
"""

import io
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from theory_kernels import pooling, ramps, selectivity, width
from theory_learning import centers, labels, memory, transfer

if __name__ == "__main__":
    drawings = {each.__name__: each for each in (width, selectivity, ramps, pooling, labels, centers, memory, transfer)}
    for name in sys.argv[2:] or drawings:
        print(f"\n{name}")
        figure, picture = Figure(figsize=(9, 3.4), dpi=100, layout="constrained"), io.BytesIO()
        drawings[name](*figure.subplots(1, 2), np.random.default_rng(0))
        for panel in figure.axes:
            if panel.get_legend_handles_labels()[0] and not panel.get_legend():
                panel.legend(frameon=False, fontsize=9)
        figure.savefig(picture)
        few_colours = Image.open(picture).convert("RGB").quantize(96, Image.Quantize.FASTOCTREE)
        few_colours.save(Path(sys.argv[1]) / f"theory_{name}.png", optimize=True)
