"""What `LLM` and `AsyncLLM` are made of. Nothing here is public."""
