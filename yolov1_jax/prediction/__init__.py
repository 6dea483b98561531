"""From pictures, video and cameras to annotated copies and label files."""
