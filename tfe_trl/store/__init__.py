"""What is kept between runs: results, latencies and soundness alarms."""
