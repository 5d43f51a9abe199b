"""What runs and ranks share on disk: results, latencies, lemmas, soundness alarms and claims."""
