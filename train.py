"""The same as `yolov1 train`."""

import sys

from yolov1_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
