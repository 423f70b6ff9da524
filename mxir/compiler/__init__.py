"""From IR to a code object, and the report on it."""
