c = get_config()

c.CourseDirectory.course_id = "flashcourse"
c.ClearSolutions.code_stub = {"python": '# TODO: replace this line and the next with your code\nraise NotImplementedError'}

# For stock `nbgrader autograde`, which also runs the demos.
c.Execute.timeout = 600

# The time zone of the times in Blackboard's and Brightspace's file names.
c.Exchange.timezone = "UTC"

# Work handed in after an assignment's due date loses nothing ("none") or everything ("zero").
c.LateSubmissionPlugin.penalty_method = "none"
c.LateSubmissionPlugin.penalty_method = "zero"
