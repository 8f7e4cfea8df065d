"""How far a finite Bayesian network's predictions are from its limit's."""
