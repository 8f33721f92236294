"""Support code for the end-to-end tests. The benchmarks and the screenshot script also use it."""
