"""The generated baselines, timed beside torch.compile."""
