"""The protocol's network and its one training loop."""
