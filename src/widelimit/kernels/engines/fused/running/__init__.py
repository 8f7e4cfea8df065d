"""The compiled code: lanes, the moments on them, filters, and the machine. It knows programs, and no network."""
