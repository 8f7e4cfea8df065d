"""Jobs of several stages, from loaded images to a result that the command only has to show."""
