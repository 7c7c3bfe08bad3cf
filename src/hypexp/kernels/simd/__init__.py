"""Vector kernels for the CPU, written in Python, traced to LLVM IR and compiled for this machine's cores."""
