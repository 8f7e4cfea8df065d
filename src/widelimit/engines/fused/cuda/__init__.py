"""The fused engine on an NVIDIA GPU, through CuPy.

It takes the same nodes as the processor's, and cuts them into `stages`. Each stage is one CUDA kernel, in which a
thread holds one column (x, x') of the table for a few pairs of images, and walks down the rows (y, y'). Within a stage
a row passes from node to node in registers, and threads trade their neighbours' columns. Only the tables between
stages reach the GPU's main memory, and of those that are pooled next, only `subtotals`.

`bundles` says how many pairs a thread takes, `grids` deals the rows and columns out, `plan` places the tables,
`source` writes the kernels from the pieces in the two .cuh files, and `engine` runs them.
"""
