site_name: hkm
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Tutorials:
      - Inspect parts: tutorials/parts.md
      - Classify sounds: tutorials/sounds.md
      - Predict from a table: tutorials/table.md
  - Using it:
      - Images: images.md
      - Small things in large pictures: inspection.md
      - Series: series.md
      - Sound and vibration: sound.md
      - Tables: tables.md
      - Good examples only: detection.md
      - How far to trust a model: trust.md
      - Decisions: decisions.md
      - Gain and drift: drift.md
      - The command line: cli.md
      - Serving a model: serving.md
      - Past one laptop: scale.md
      - Troubleshooting: troubleshooting.md
  - The parts:
      - Networks: networks.md
      - Exact kernels: kernels.md
      - Infinite networks: infinite.md
      - Kernel machines: machines.md
      - Densities and neighbours: densities.md
      - PyTorch and backbones: torch.md
      - The theory, tested: theory.md
  - Look-up:
      - Reference: api.md
      - Limits: limits.md
      - Model files: format.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
