"""Weights on disk: model files, pretrained backbones and Darknet's files."""
