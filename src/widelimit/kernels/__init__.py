"""The kernel of an infinitely wide network: one object, the functions that users call, and what lies behind both."""
