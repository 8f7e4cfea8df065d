"""Proved upper bounds on the distance."""
