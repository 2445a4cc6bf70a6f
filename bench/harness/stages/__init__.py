"""One module for each stage. Its `run` takes the Lab, and gives it rows to measure."""
