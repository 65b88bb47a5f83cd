"""Finds jobs and GPUs, and builds what users see of them. Nothing here changes a job."""
