"""The folder that packages are installed into: receipts, transactions and the environment."""
