"""Each section is a function from the run's options to the figures that it measured."""
