"""Running a schedule's units on threads or on Ray."""
