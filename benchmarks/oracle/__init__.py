"""A simulated term that knows the truth, against which every exported grade is checked.

It shares no code with the grader. It sees only what an instructor does: commands, their output,
and files. All people and work in it are synthetic.
"""
