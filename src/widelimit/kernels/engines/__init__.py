"""The infinite network's kernel, on two engines that share only the model."""
