"""What tests share. Start with `world.py`, which drives the real program."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
