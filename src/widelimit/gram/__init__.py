"""Gram matrices: in memory, as differentiable tensors, and in resumable stores."""
