"""What both the library and the command line show: progress and pictures."""
