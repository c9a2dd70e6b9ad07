"""Axes that stay open: from one model to a few graphs that serve every size between them.

`source` reads the model at any size, `calibration` quantises it, and `resize` gives each size that
one quantisation. `ladder` chooses the sizes to store. `embed`, with the `rules`, proves that a
smaller size's graph is part of a stored one's, and `masks` adds what that proof asks for.
"""
