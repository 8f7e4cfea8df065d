"""Choosing a model within a budget of time. `search` leads, and `estimator` is what users see."""
