"""The judge. It shares no logic with what it judges, and is handed its backend."""
