"""What the forms hold, and the jobs, previews and files that follow from it. It draws nothing."""
