"""`everlog proxy`: memory for a client that only changes its base URL (docs/proxy.md).

`app` speaks HTTP, and makes an `exchange` of each model call. `apis` reads the providers' requests and replies.
`sessions` finds the `conversation` that a history belongs to, and that keeps its log in step with the history.
`limits` reads a provider's refusal.
"""
