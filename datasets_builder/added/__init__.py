"""From a user's own PyTorch code to locked tasks: `tfe.spec.add` and `tfe-trl add`."""
