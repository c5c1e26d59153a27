"""LiteRT's quantized arithmetic, written once."""
