"""This project's side of each case, through the code that users run."""
