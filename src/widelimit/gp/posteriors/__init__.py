"""The Gaussian process itself, which sees a kernel's values and no images. Estimators prepare those for it."""
