"""Runs a checkpoint on onnxruntime. A model is a trunk, which reads tokens, and a head."""
