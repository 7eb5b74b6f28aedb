"""What this machine has: toolkits, compilers, Python and torch, GPUs, CPU and memory limits."""
