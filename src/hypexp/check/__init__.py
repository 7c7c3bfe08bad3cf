"""What `hypexp check` measures."""
