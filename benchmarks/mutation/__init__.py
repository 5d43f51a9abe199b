"""The mutation benchmark: break right kernels, and run those that still pass against a separate reference."""
