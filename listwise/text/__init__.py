"""What a model may see of a text, and how much of it fits."""
