"""What training minimises: one number an image."""
