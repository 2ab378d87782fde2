"""Messages of packages that need not be installed."""
