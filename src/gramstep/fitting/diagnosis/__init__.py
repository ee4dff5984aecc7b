"""What is wrong with a fit that its gap does not show: no finite optimum, no single one, or missing-value codes."""
