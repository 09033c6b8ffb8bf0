"""What `flashcourse doctor` finds out about the GPUs and their tools.

torch is imported only by `trials`, in a process of its own, since a bad driver can hang or crash it.
"""
