"""The Lorentz convolution, and the Lorentz batch norm with the residual sum and the ReLU that follow it."""
