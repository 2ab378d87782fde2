"""The command's results and their writers."""
