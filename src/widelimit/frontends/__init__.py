"""Other libraries' networks as ours, and our kernels as theirs."""
