"""From tracts, outcomes and images to spatial splits."""
