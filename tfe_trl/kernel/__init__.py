"""From untrusted source to a typed `Program`, a binary and a launch. The only user of Triton."""
