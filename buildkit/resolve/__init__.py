"""Turn a request and the machine's facts into a plan, or into every reason why there is none. No network."""
