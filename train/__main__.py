"""`accelerate launch [flags] -m headway.train RECIPE [overrides]`."""

import sys

from headway.core.console import run_command
from headway.train.command import train_command

if __name__ == "__main__":
    run_command(lambda: train_command(sys.argv[1:]))
