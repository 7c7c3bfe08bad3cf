"""One run of each of torchattacks' attacks, on every image given. None promises to fool the model.

The library's public call switches modes, reseeds the global generator and drops images from the batch,
so these enter one level below it. That is why pyproject.toml pins its minor version.
Each function imports the library itself, which takes seconds, so that a job without an attack never does.
"""
