"""Sources of frames: files, recordings, a RealSense camera and a simulated camera."""
