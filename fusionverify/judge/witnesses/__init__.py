"""Finding an input on which two traced elements differ, and making it simple."""
