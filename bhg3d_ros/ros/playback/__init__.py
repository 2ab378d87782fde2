"""Playback of a recording with its TF and clock."""
