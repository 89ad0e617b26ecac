"""Decides whether a model needs a new plan, and gets one from a planning Job.

Begin at `decide`, which lists the reasons to plan. `step` acts on the reason. `job` asks a planning
Job, and `job_slots` limits how many run. `oom` learns from a shortage.
"""
