"""The fused engine: the kernel and its gradients, at the speed of the processor's vector units.

The second moment of two images is a table whose rows are pairs of vertical positions (y, y') and whose columns are
pairs of horizontal ones (x, x'). Every linear layer is a short sum of products of a sparse map on rows and a sparse
map on columns. Independent weights never mix offsets y' - y or x' - x, so the table falls apart into planes, and each
plane passes through a whole run of layers inside the cache. Each SIMD lane holds another pair of images.

`planning` turns a network into a program, which is flat arrays of indices and weights. `running` is compiled once,
and runs any program. The two share only `schema`; `forward` joins them, and `reverse` does so for gradients.
docs/code.md follows one entry through both, on images of three pixels.
"""
