"""The bhg3d command and the demo."""
