"""From one case to its verdict, crashes and time limits included."""
