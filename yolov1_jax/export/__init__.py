"""A model as one self-contained file, from a picture of any size to its boxes."""
