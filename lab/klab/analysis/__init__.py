"""From samples to verdicts, and to the functions, options or commits behind them."""
