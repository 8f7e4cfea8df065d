"""The kernel for GPyTorch, which is imported only when one is asked for."""
