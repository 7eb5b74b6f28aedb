"""CUDA, ROCm and the host compiler: finding them, assembling them, and telling builds and keys about them."""
