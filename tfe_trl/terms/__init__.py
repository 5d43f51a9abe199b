"""One hash-consed term type for specs and for what kernels compute."""
