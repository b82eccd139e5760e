"""The CUDA backend, which compiles a whole trial to one kernel."""
