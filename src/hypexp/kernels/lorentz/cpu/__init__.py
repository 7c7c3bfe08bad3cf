"""The CPU backend of the Lorentz layers, with gradients derived by hand."""
