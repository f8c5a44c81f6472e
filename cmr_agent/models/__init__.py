"""CMR-Mamba, its kernels, calibration and evaluation. Takes arrays and plain dataclasses."""
