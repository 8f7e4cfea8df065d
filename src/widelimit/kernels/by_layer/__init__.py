"""The limit at each random layer, and not only at the output: its second moments, and the gradient that reaches it."""
