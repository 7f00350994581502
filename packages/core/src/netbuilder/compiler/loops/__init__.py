"""Loop versioning: a second version of each counted loop, without guards, and with SIMD and threads if that is safe."""
