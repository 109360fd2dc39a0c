"""The detection branch of the default method: boxes or masks from the frozen tokens."""
