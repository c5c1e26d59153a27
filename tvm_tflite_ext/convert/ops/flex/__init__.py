"""The operators of TensorFlow that a conversion with SELECT_TF_OPS leaves in a file."""
