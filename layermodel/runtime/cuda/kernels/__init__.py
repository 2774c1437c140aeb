"""The Triton kernels. Importing any of them imports Triton."""
