"""With this folder on PYTHONPATH, every process gets the simulated driver."""

import os
from pathlib import Path

import simulated_driver

# Kept, since native code holds only the addresses of its callbacks.
DRIVER = simulated_driver.Driver(Path(os.environ["SIMULATED_BUILDS"])).install()
