"""Generated meshes for the simulated camera."""
