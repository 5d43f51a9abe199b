"""A library's own launcher, read as a program is, with its package and decorators. No completion is read so."""
