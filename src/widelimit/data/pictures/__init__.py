"""Picture files: `stack` joins what the decoders of `bitmap` and `tiff` return."""
