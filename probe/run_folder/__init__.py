"""The run folder. Nothing outside this package names, reads or writes its files."""
