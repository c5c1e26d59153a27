"""Dense and grouped convolution with constant weights, which includes fully connected layers."""
