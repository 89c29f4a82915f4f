"""What to do: the decision, its reasons and cautions, and the next command."""
