"""The largest models that are accepted. Anything past these is refused before it is built."""

FILE_BYTES = 2**31
OPERATORS = 100_000
"""After loops and recurrent layers are unrolled."""
TENSORS = 4 * OPERATORS
RANK = 8
DIMENSION = 2**24
"""Also the limit of a stride, a dilation, a pooling window and a padding."""
ELEMENTS = 2**28
"""In one tensor."""
TOTAL_BYTES = 2**33
"""Of all the tensors of a graph together."""
MACS = 2**41
STEPS = 10_000
"""Of a loop or a recurrent layer, in one call."""
NESTING = 16
"""Of subgraphs that call subgraphs."""
FOLDED_ELEMENTS = 2**22
"""In a constant that is computed at compile time from smaller ones. Larger ones are not folded."""
FOLDED_BYTES = 2**31
"""Of all the constants that are computed at compile time."""
SCALES = (1e-20, 1e12)
"""Of a computed tensor. Constants may have smaller scales, as pruned channels do."""
FACTOR = 2**30
"""The ratio between an operator's accumulator scale and its output scale."""
WIDE_FACTOR = 2**14
"""The same for sums of 64 bits, whose multiplier of 15 bits is only shifted to the right."""
OPEN_AXES = 4
AXIS_SIZES = 4096
"""Of one open axis. The compiler imports the model at each."""
STORED_SIZES = 64
"""The programs of one model with open axes."""
