"""Running a generator on a picture of any size."""
