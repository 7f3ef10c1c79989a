"""The cuda back end: kernels as PTX, through LLVM's NVPTX target and NVIDIA's driver."""
