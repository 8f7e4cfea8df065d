"""A PyTorch module's limit: exactly by tracing, or by Monte Carlo. PyTorch is imported only when one is asked for."""
