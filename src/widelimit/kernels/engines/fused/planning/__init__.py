"""From steps to a program: graph, layout, schedule, addresses, writer. It never sees an image."""
