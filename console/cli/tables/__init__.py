"""Writes a report as text: for a terminal, a spreadsheet, Markdown or LaTeX."""
