"""The vocabulary (spec, offer, plan), model sources, llama.cpp bindings and the planner."""
