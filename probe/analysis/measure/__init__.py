"""What the rows show: groups, their spread and success, and the guards on them."""
