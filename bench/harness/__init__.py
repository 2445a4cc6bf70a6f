"""The parts of bench/gpu.py. They need only the standard library."""
