"""CPU kernels and their gradients. They trust shapes, which the public operations check."""
