"""One module a public data set, users' own descriptors and surveys, and the demo's generators."""
