"""`vlmstream bench --host`: the CPU time that a frame costs the two threads which every frame passes."""
