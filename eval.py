"""The same as `yolov1 eval`."""

import sys

from yolov1_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
