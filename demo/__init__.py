"""The closed loop of `make demo-pick`: a simulated robot, the node and a client, over DDS."""
