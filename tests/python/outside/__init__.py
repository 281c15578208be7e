"""The test inputs of other projects, read from their installed packages."""
