"""Using a trained model: the detector, its sources and its outputs."""
