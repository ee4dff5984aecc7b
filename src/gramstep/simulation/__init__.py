"""`plan` and `simulate`: machine profiles, forecasts of cost, and runs with many simulated workers."""
