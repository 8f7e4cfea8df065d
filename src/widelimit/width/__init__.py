"""How far a finite network is from its limit. docs/bounds.md states every result that is used here, with its proof."""
