"""Photos, backbones, embedding and the token cache."""
