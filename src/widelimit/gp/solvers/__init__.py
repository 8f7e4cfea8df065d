"""Ways to solve with the training kernel. `base` is their protocol, and `choice` picks one."""
