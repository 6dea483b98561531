"""A model as one self-contained file, from an image of any size to its boxes."""
