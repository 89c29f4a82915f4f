"""LeRobot checkpoints as flow heads, token heads and plain policies."""
