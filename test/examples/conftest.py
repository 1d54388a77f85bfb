import sys
from pathlib import Path

# The examples are scripts that import their siblings.
sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
