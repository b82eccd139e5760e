"""Run every public function of JAX's array libraries through `sweep`, against `jit(vmap)`."""
