"""What any part may need: files, threads, memory, progress and figures."""
