"""Give this package to lerobot-eval as --env.discover_packages_path."""
