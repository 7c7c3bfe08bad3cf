"""The ways in which a set yields batches: from the device, from workers, or as cached features."""
