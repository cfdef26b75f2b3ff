"""What the coordinator and the sites send each other, and the model file that both store."""
