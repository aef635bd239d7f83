"""Reading and writing videos frame by frame, with PyAV. All times are exact fractions of a second."""
