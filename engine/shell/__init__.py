"""Reading a job's shell text, and the small additions that we make to it before it runs."""
