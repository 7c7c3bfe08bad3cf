"""What the command line shows without a traceback."""


class UserError(ValueError):
    """Something the user can put right. The message names the cause and the remedy in a line or two."""


# What torch's batch norm says, in a plain ValueError, of one image of one pixel.
SINGLE_VALUE = "Expected more than 1 value per channel"
SINGLE_VALUE_ADVICE = "Batch norm has a single value to work with. Raise batch_size or dataset.size."
DIVERGED = "If the model's training diverged, train it again with a lower lr."
