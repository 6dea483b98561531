"""The paper, as pure functions. Each is written for one image or cell, and lifted with `vmap`."""
