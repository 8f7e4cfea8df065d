"""The last layer of any PyTorch module, as a source of covariances. Importing these files imports PyTorch."""
