"""A TRL reward for GPU kernels that pays only for kernels proved equal to their spec."""
