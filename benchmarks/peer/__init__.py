"""The same networks and recipes in well-tuned PyTorch."""
