"""Kernels in C for x86 processors with AVX2 or AVX-512, compiled on first use.

On a CPU, torch spends most of a small step between its operators, and has no 8-bit product that scales
each row by itself. These kernels work on float32 tensors, and run on torch's own OpenMP threads.
"""
