"""Rows times constant, quantized weights with scales: the dense layers of a language model."""
