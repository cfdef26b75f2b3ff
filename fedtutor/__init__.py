"""The front door: command line, Python API, demo, simulation and studies."""
