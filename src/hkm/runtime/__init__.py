"""What every other folder stands on: resources, tiles, compiled loops, data sources and stored values."""
