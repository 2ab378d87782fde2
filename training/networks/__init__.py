"""What the training of the convolutional networks shares."""
