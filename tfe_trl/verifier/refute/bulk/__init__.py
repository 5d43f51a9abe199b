"""Formulas and library calls that are too costly to work out term by term, such as a batch norm of a convolution."""
