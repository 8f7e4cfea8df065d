"""The layers that are not activations. Each owns its fields, its steps, its validity and its form in a file."""
