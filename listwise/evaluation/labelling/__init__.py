"""Gets grades for the pairs that a comparison needs: from an LLM, or from people by a sheet."""
