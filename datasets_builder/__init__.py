"""From a Hugging Face model to specs, baselines and dataset rows."""
