"""The linear learner on fixed features."""
