"""What a network is: its description, and the few primitives that it lowers to."""
